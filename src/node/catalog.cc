#include "node/catalog.h"

#include "node/services.h"
#include "node/table_calls.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

using internal::Effect;
using internal::Runtime;

// The scheduler keeps a table's options under this key.
std::string SpecKey(const store::Spec& spec) {
  return StrCat("gradwire/table", spec.drops == 0 ? "" : StrCat("-", spec.drops), "/", spec.name);
}

// Of the table with this id, or of all for 0.
Result<fb::CatalogT> ReadCatalog(Runtime& runtime, uint64_t table) {
  const auto replies = Collect(runtime, Effect::kNone, [table](const ps::Sharding& sharding) {
    ps::TableCall call = ps::PartitionCall(sharding.first(), ps::OpKind::Describe, 0, {});
    call.table = table;
    return call;
  });
  GW_RETURN_IF_ERROR(replies);
  return wire::Unpack<fb::CatalogT>(replies->begin()->second.text());
}

void NoteOpened(Runtime& runtime, const store::Spec& spec) {
  runtime.Run([&] { runtime.known_drops[spec.id].opened = spec.drops; });
}

// Which of the tables that have had this id a DropTable means. A restarted worker counts its calls
// from the top of its program, since what it has opened may be the successor of the one it means.
uint32_t MeantTable(Runtime& runtime, uint64_t table) {
  return runtime.Run([&] {
    const Runtime::KnownDrops known = runtime.known_drops[table];
    return runtime.meetings.repeating() ? known.dropped : std::max(known.opened, known.dropped);
  });
}

}  // namespace

namespace internal {

Result<store::Spec> CreateTable(Runtime& runtime, store::Spec spec) {
  GW_RETURN_IF_ERROR(spec.Validate());
  const auto catalog = ReadCatalog(runtime, spec.id);
  GW_RETURN_IF_ERROR(catalog);
  spec.drops = catalog->drops;
  const Buffer json = Buffer::Copy(spec.ToJson());
  const auto first =
      AskAboutItem(runtime, rpc::Method::PutMetadata, SpecKey(spec), json, /*replace=*/false);
  const auto known = first.ok() ? store::Spec::FromJson(first->text()) : first.status();
  GW_RETURN_IF_ERROR(known);
  if (const std::string difference = spec.DifferenceFrom(*known); !difference.empty()) {
    return Fail(Code::kFailedPrecondition, "table ", Quote(spec.name),
                " was opened elsewhere with other options: ", difference,
                "; to begin it anew, drop it first (job.drop_table in Python)");
  }

  const Status created = RunCall(runtime, Effect::kNone, [&](const ps::Sharding& sharding) {
    return OnTable(spec, JobCall(sharding, ps::OpKind::Create, 0, json));
  });
  // Options that every server refused must not keep the name from being used with better ones.
  if (!created.ok() && created.outcome() == Outcome::kNotApplied &&
      created.code() != Code::kDeadlineExceeded && created.code() != Code::kCancelled) {
    std::ignore = AskAboutItem(runtime, rpc::Method::DeleteMetadata, SpecKey(spec));
  }
  GW_RETURN_IF_ERROR(created);
  NoteOpened(runtime, spec);
  return spec;
}

Result<store::Spec> FindTable(Runtime& runtime, std::string_view name) {
  const auto catalog = ReadCatalog(runtime, store::Spec::Sparse(name, {}).id);
  GW_RETURN_IF_ERROR(catalog);
  if (catalog->tables.empty()) return Fail(Code::kNotFound, "there is no table ", Quote(name));
  auto spec = store::Spec::FromJson(catalog->tables.front()->spec);
  GW_RETURN_IF_ERROR(spec);
  spec->drops = catalog->drops;
  NoteOpened(runtime, *spec);
  return spec;
}

}  // namespace internal

Result<std::vector<TableInfo>> Node::Tables() {
  const auto catalog = ReadCatalog(*runtime_, 0);
  GW_RETURN_IF_ERROR(catalog);
  std::vector<TableInfo> tables;
  for (const auto& image : catalog->tables) {
    const auto spec = store::Spec::FromJson(image->spec);
    GW_RETURN_IF_ERROR(spec);
    const uint64_t floats = spec->dense() ? spec->dense_size : spec->options.dim;
    tables.push_back({spec->name, spec->dense(), floats, image->restored});
  }
  std::ranges::sort(tables, {}, &TableInfo::name);
  return tables;
}

Status Node::DropTable(std::string_view name) {
  Runtime& runtime = *runtime_;
  store::Spec spec = store::Spec::Sparse(name, {});
  GW_RETURN_IF_ERROR(spec.Validate());
  Status dropped = RunCall(runtime, Effect::kWrite, [&](const ps::Sharding& sharding) {
    spec.drops = MeantTable(runtime, spec.id);
    return OnTable(spec, JobCall(sharding, ps::OpKind::Drop));
  });
  // The servers count the call even if there is no table, so that another worker's call, which may
  // come later, leaves alone what this one opens next.
  const bool absent = dropped.code() == Code::kNotFound;
  if (!dropped.ok() && !absent) return dropped;
  runtime.Run([&] { runtime.known_drops[spec.id].dropped = spec.drops + 1; });
  std::ignore = AskAboutItem(runtime, rpc::Method::DeleteMetadata, SpecKey(spec));
  return absent ? Fail(Code::kNotFound, "there is no table ", Quote(name), " to drop") : Status();
}

}  // namespace gradwire
