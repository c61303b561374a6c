#include "reader/loaded_model.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/series.h"
#include "checkpoint/shard_reader.h"
#include "checkpoint/worker_file.h"

namespace gradwire::internal {
namespace {

using checkpoint::Checkpoint;

Result<std::unique_ptr<store::Shard>> NewValueShard(store::Spec spec,
                                                    const std::shared_ptr<store::PagePool>& pool) {
  spec.options = {.dim = spec.options.dim,
                  .init = spec.options.init,
                  .seed = spec.options.seed,
                  .storage = spec.options.storage};
  return store::Shard::Create(spec, 1, {}, pool);
}

Status CheckRows(const Checkpoint& checkpoint, const std::string& table) {
  const uint64_t rows = checkpoint.manifest.TotalRows(table);
  if (rows <= limits::kShardRows) return {};
  return Fail(Code::kResourceExhausted, "table ", Quote(table), " has ", rows,
              " rows, and a reader holds at most ", limits::kShardRows,
              " of one table; restore it in a job, and attach to that");
}

// Whether the first `links` links have nothing but changes to the table.
bool HasOnlyChanges(const Checkpoint& checkpoint, size_t links, const std::string& table) {
  for (size_t depth = 0; depth < links; ++depth) {
    for (const auto& shard : checkpoint.link(depth).manifest.shards) {
      if (!shard.changes.contains(table)) return false;
    }
  }
  return true;
}

Status ReadErased(Disk& disk, const checkpoint::TableLayers& table, std::vector<uint64_t>& erased) {
  std::vector<uint64_t> keys;
  for (const checkpoint::Layer& layer : table.layers) {
    const checkpoint::Tensor& tensor = layer.stored.erased_keys;
    if (tensor.count == 0) continue;
    GW_ASSIGN(const auto file, checkpoint::OpenDataFile(disk, layer.path));
    GW_RETURN_IF_ERROR(ReadElements(*file, tensor, 0, tensor.count, keys));
    erased.insert(erased.end(), keys.begin(), keys.end());
  }
  return {};
}

}  // namespace

void LoadedModel::Table::Pull(store::Keys keys, std::span<float> out) const {
  if (!spec.dense()) return rows->Pull(keys, out);
  for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk)
    rows->Pull({&chunk, 1}, out.subspan(chunk * spec.options.dim, spec.Width(chunk)));
}

bool LoadedModel::Holds(const Checkpoint& checkpoint) const {
  if (!info_ || checkpoint.manifest.id() != manifest_.id()) return false;
  // Imports and checkpoints of version 1 have no id.
  return manifest_.id() || (checkpoint.folder == info_->folder &&
                            EncodeManifest(checkpoint.manifest) == EncodeManifest(manifest_));
}

std::optional<size_t> LoadedModel::LinksAfter(const Checkpoint& checkpoint) const {
  for (size_t depth = 1; info_ && depth < checkpoint.links(); ++depth) {
    if (checkpoint.link(depth).manifest.id() == manifest_.id()) return depth;
  }
  return std::nullopt;
}

Result<LoadedModel::Update> LoadedModel::Read(Disk& disk, Checkpoint checkpoint,
                                              const std::function<Status()>& go_on) const {
  GW_RETURN_IF_ERROR(ReadBases(disk, checkpoint));
  const std::optional<size_t> newer = LinksAfter(checkpoint);
  const auto pool = store::NewPagePool();
  Update update;
  for (const checkpoint::SavedTable& saved : checkpoint.manifest.tables) {
    const std::string& name = saved.spec.name;
    GW_RETURN_IF_ERROR(CheckRows(checkpoint, name));
    Table& table = update.tables_[name] = {saved.spec};
    const auto own = tables_.find(name);
    if (newer && own != tables_.end() && own->second.spec.DifferenceFrom(saved.spec).empty() &&
        HasOnlyChanges(checkpoint, *newer, name)) {
      update.changes_[name] = {};
    } else {
      GW_ASSIGN(table.rows, NewValueShard(saved.spec, pool));
    }
  }
  for (size_t shard = 0; shard < checkpoint.manifest.shards.size(); ++shard)
    GW_RETURN_IF_ERROR(ReadShard(disk, checkpoint, shard, newer.value_or(0), go_on, update));
  if (const auto& files = checkpoint.manifest.worker_files; !files.empty()) {
    GW_ASSIGN(update.parts_, ReadWorkerFile(disk, checkpoint, files.front()));
  }
  update.info_ = {checkpoint.folder, checkpoint.manifest.step, info_ ? info_->moves + 1 : 0};
  update.manifest_ = std::move(checkpoint.manifest);
  return update;
}

Status LoadedModel::ReadShard(Disk& disk, const Checkpoint& checkpoint, size_t shard,
                              size_t newer_links, const std::function<Status()>& go_on,
                              Update& update) {
  const auto links_for = [&](const checkpoint::SavedTable& table) {
    return update.changes_.contains(table.spec.name) ? newer_links : SIZE_MAX;
  };
  GW_ASSIGN(auto tables, OpenLayers(disk, checkpoint, shard, links_for));
  for (const checkpoint::TableLayers& table : tables) {
    if (const auto own = update.changes_.find(table.saved->spec.name); own != update.changes_.end())
      GW_RETURN_IF_ERROR(ReadErased(disk, table, own->second.erased));
  }
  checkpoint::ShardReader reader(disk, std::move(tables), store::Column::kValues);
  return reader.ForEach([&](checkpoint::ShardReader::Batch& batch) {
    GW_RETURN_IF_ERROR(go_on());
    const std::string& name = batch.table->spec.name;
    if (const auto& rows = update.tables_.at(name).rows) return rows->Load(batch.rows);
    update.changes_.at(name).written.push_back(std::move(batch.rows));
    return Status();
  });
}

void LoadedModel::Apply(Update& update) {
  for (const auto& [name, changes] : update.changes_) {
    const auto& rows = update.tables_.at(name).rows = std::move(tables_.at(name).rows);
    rows->Erase(changes.erased);
    // Read has checked the shapes and the number of rows.
    for (const store::RowBatch& batch : changes.written) rows->Load(batch).ThrowIfError();
  }
  tables_.swap(update.tables_);
  parts_.swap(update.parts_);
  info_ = update.info_;
  manifest_ = std::move(update.manifest_);
}

}  // namespace gradwire::internal
