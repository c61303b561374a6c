#include "training/catalog.h"

#include "wire/codec.h"

namespace gradwire::internal {
namespace {

// The scheduler keeps a table's options under this key.
std::string SpecKey(const store::Spec& spec) {
  return StrCat("gradwire/table", spec.drops == 0 ? "" : StrCat("-", spec.drops), "/", spec.name);
}

}  // namespace

Result<fb::CatalogT> Catalog::Read(uint64_t table) {
  const auto describe = [table](const ps::Sharding& sharding) {
    ps::TableCall call = ps::PartitionCall(sharding.first(), ps::ops::Describe{});
    call.table = table;
    return call;
  };
  GW_ASSIGN(const auto replies, training_.Collect(Effect::kNone, describe));
  return wire::Unpack<fb::CatalogT>(replies.begin()->second.text());
}

store::Spec Catalog::NoteOpened(store::Spec spec) {
  job_.operations().Run([&] { known_drops_[spec.id].opened = spec.drops; });
  return spec;
}

Result<store::Spec> Catalog::Create(store::Spec spec) {
  GW_RETURN_IF_ERROR(spec.Validate());
  GW_ASSIGN(const auto catalog, Read(spec.id));
  spec.drops = catalog.drops;
  const Buffer json = Buffer::Copy(spec.ToJson());
  GW_ASSIGN(const Buffer first,
            job_.AskAboutItem(rpc::Method::PutMetadata, SpecKey(spec), json, /*replace=*/false));
  GW_ASSIGN(const auto known, store::Spec::FromJson(first.text()));
  if (const std::string difference = spec.DifferenceFrom(known); !difference.empty()) {
    return Fail(Code::kFailedPrecondition, "table ", Quote(spec.name),
                " was opened elsewhere with other options: ", difference,
                "; to begin it anew, drop it first (job.drop_table in Python)");
  }

  const Status created = training_.Run(Effect::kNone, [&](const ps::Sharding& sharding) {
    return OnTable(spec, JobCall(sharding, ps::ops::Create{}, first));
  });
  // Options that every server refused must not keep the name from being used with better ones.
  if (!created.ok() && created.outcome() == Outcome::kNotApplied &&
      created.code() != Code::kDeadlineExceeded && created.code() != Code::kCancelled) {
    std::ignore = job_.AskAboutItem(rpc::Method::DeleteMetadata, SpecKey(spec));
  }
  GW_RETURN_IF_ERROR(created);
  return NoteOpened(std::move(spec));
}

Result<store::Spec> Catalog::Find(std::string_view name) {
  GW_ASSIGN(const auto catalog, Read(store::Spec::Sparse(name, {}).id));
  if (catalog.tables.empty()) return Fail(Code::kNotFound, "there is no table ", Quote(name));
  GW_ASSIGN(auto spec, store::Spec::FromJson(catalog.tables.front()->spec));
  spec.drops = catalog.drops;
  return NoteOpened(std::move(spec));
}

Result<std::vector<TableInfo>> Catalog::List() {
  GW_ASSIGN(const auto catalog, Read(0));
  std::vector<TableInfo> tables;
  for (const auto& image : catalog.tables) {
    GW_ASSIGN(const auto spec, store::Spec::FromJson(image->spec));
    tables.push_back({spec.name, spec.dense(), spec.floats(), image->restored != fb::Origin::Opened,
                      image->restored == fb::Origin::Imported});
  }
  std::ranges::sort(tables, {}, &TableInfo::name);
  return tables;
}

// Returns which of the tables that have had this id a Drop means. A restarted worker repeats old
// drops, and must not drop the newer table that its repeated Open found, so it counts only drops.
uint32_t Catalog::MeantTable(uint64_t table) {
  return job_.operations().Run([&] {
    const KnownDrops known = known_drops_[table];
    return job_.meetings().repeating() ? known.dropped : std::max(known.opened, known.dropped);
  });
}

Status Catalog::Drop(std::string_view name) {
  store::Spec spec = store::Spec::Sparse(name, {});
  GW_RETURN_IF_ERROR(spec.Validate());
  Status dropped = training_.Run(Effect::kWrite, [&](const ps::Sharding& sharding) {
    spec.drops = MeantTable(spec.id);
    return OnTable(spec, JobCall(sharding, ps::ops::Drop{}));
  });
  // The servers count the call even if there is no table, so that another worker's call, which may
  // come later, leaves alone the table that this worker opens next.
  const bool absent = dropped.code() == Code::kNotFound;
  if (!dropped.ok() && !absent) return dropped;
  job_.operations().Run([&] { known_drops_[spec.id].dropped = spec.drops + 1; });
  std::ignore = job_.AskAboutItem(rpc::Method::DeleteMetadata, SpecKey(spec));
  return absent ? Fail(Code::kNotFound, "there is no table ", Quote(name), " to drop") : Status();
}

}  // namespace gradwire::internal
