#include "gradwire/reader.h"

#include <algorithm>
#include <thread>

#include "base/limits.h"
#include "base/text.h"
#include "reader/model_source.h"

namespace gradwire {
namespace internal {

struct SourceTable {
  Status CheckShape(size_t keys, size_t floats) const {
    if (spec.dense() ? keys > 0 : keys > limits::kKeysPerCall) {
      return Fail(
          Code::kInvalidArgument, "table ", Quote(spec.name),
          spec.dense() ? " is dense, and has no keys" : " cannot pull so many keys at once");
    }
    const uint64_t wanted = spec.dense() ? info.floats : keys * info.floats;
    if (floats == wanted) return {};
    return Fail(Code::kInvalidArgument, "table ", Quote(spec.name), " needs room for ", wanted,
                " floats, but the output has ", floats);
  }

  std::shared_ptr<ModelSource> source;
  store::Spec spec;
  TableInfo info;
};

Status CheckNotInterrupted(const Config& config) {
  if (!config.interrupted || !config.interrupted()) return {};
  return {Code::kCancelled, "the call was interrupted"};
}

Status PauseUnlessInterrupted(const Config& config) {
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return CheckNotInterrupted(config);
}

}  // namespace internal

namespace {

using internal::ModelSource;

TableInfo InfoOf(const store::Spec& spec) { return {spec.name, spec.dense(), spec.floats()}; }

std::shared_ptr<ModelSource> Shared(std::unique_ptr<ModelSource> source) {
  return {source.release(), [](ModelSource* last) {
            std::unique_ptr<ModelSource> owner(last);
            if (owner->orphaned()) internal::LeakInChild(std::move(owner));
          }};
}

}  // namespace

const TableInfo& ReaderTable::info() const { return table_->info; }

std::vector<uint64_t> ReaderTable::shape() const { return table_->spec.ShapeOfFloats(); }

Status ReaderTable::Pull(Keys keys, std::span<float> out) const {
  GW_RETURN_IF_ERROR(table_->CheckShape(keys.size(), out.size()));
  const ModelSource::Request request{&table_->spec, keys, out};
  return table_->source->Pull({&request, 1});
}

Status ReaderTable::Scan(const Visitor& visit) const {
  if (!info().dense) return table_->source->Scan(table_->spec, visit);
  return Fail(Code::kInvalidArgument, "table ", Quote(info().name), " is dense; pull it whole");
}

Result<Reader> Reader::Attach(const Config& config) {
  GW_ASSIGN(auto source, internal::AttachToJob(config));
  return Reader(Shared(std::move(source)));
}

Result<Reader> Reader::OpenCheckpoint(const std::string& folder, const CheckpointOptions& options) {
  GW_ASSIGN(auto source, internal::LoadCheckpoints(folder, options));
  return Reader(Shared(std::move(source)));
}

Result<std::vector<TableInfo>> Reader::Tables() const {
  GW_ASSIGN(const auto specs, source_->List());
  std::vector<TableInfo> tables(specs.size());
  std::ranges::transform(specs, tables.begin(), InfoOf);
  std::ranges::sort(tables, {}, &TableInfo::name);
  return tables;
}

Result<ReaderTable> Reader::Table(std::string_view name) const {
  GW_ASSIGN(const auto spec, source_->Find(name));
  if (spec) {
    return ReaderTable(std::make_shared<internal::SourceTable>(
        internal::SourceTable{source_, *spec, InfoOf(*spec)}));
  }
  GW_ASSIGN(const auto tables, Tables());
  std::vector<std::string> names(tables.size());
  std::ranges::transform(tables, names.begin(), &TableInfo::name);
  return Fail(Code::kNotFound, "there is no table ", Quote(name), "; the model has ",
              names.empty() ? "none" : Join(names));
}

Status Reader::Pull(std::span<const ReaderPull> pulls) const {
  std::vector<ModelSource::Request> requests;
  requests.reserve(pulls.size());
  for (const auto& [handle, keys, out] : pulls) {
    const internal::SourceTable& table = *handle.table_;
    if (table.source != source_) {
      return Fail(Code::kInvalidArgument, "table ", Quote(table.spec.name),
                  " belongs to another reader; one call takes the tables of one");
    }
    GW_RETURN_IF_ERROR(table.CheckShape(keys.size(), out.size()));
    requests.push_back({&table.spec, keys, out});
  }
  return source_->Pull(requests);
}

Result<StateParts> Reader::Parts() const { return source_->Parts(); }

std::optional<CheckpointInfo> Reader::checkpoint() const { return source_->checkpoint(); }

Result<bool> Reader::Refresh() const { return source_->Refresh(); }

std::shared_ptr<void> Reader::Pin() const {
  // The pin is declared last, so that it ends before its source.
  struct Pinned {
    std::shared_ptr<ModelSource> source;
    std::shared_ptr<void> pin;
  };
  return std::make_shared<Pinned>(Pinned{source_, source_->Pin()});
}

void Reader::Close() const { source_->Close(); }

}  // namespace gradwire
