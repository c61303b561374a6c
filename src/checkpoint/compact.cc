#include "checkpoint/compact.h"

#include <algorithm>
#include <list>

#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/json.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_reader.h"
#include "checkpoint/worker_file.h"

namespace gradwire::checkpoint {
namespace {

using Batches = std::vector<store::RowBatch>;

// Rows that have been read, as WriteShard takes them. A real shard would need the optimizer's code.
class BatchesSnapshot final : public store::Snapshot {
 public:
  BatchesSnapshot(const SavedTable& table, Batches batches, store::SavedClocks clocks)
      : Snapshot(std::make_shared<store::Spec>(table.spec),
                 std::make_shared<store::OptimizerSettings>(table.settings),
                 StateSizeOf(table.spec, batches)),
        batches_(std::move(batches)),
        clocks_(clocks) {
    // Later links may be built on the copy, so its levels go back to the scale of their clocks.
    const uint64_t passed = clocks.use - store::RestartedUse(clocks.use, clocks.use);
    for (store::RowBatch& batch : batches_) {
      for (uint64_t& level : batch.uses) level += passed;
    }
    std::ranges::sort(batches_, {}, [](const store::RowBatch& batch) {
      return std::pair(!batch.sightings.empty(), batch.keys[0]);
    });
    for (const store::RowBatch& batch : batches_)
      (batch.sightings.empty() ? rows_ : candidates_) += batch.keys.size();
  }

  uint64_t rows() const override { return rows_; }
  uint64_t candidates() const override { return candidates_; }
  store::SavedClocks clocks() const override { return clocks_; }

  std::optional<store::RowBatch> Read(uint64_t& cursor, store::Column column) const override {
    if (cursor == batches_.size()) return std::nullopt;
    const store::RowBatch& all = batches_[cursor++];
    store::RowBatch batch{.keys = all.keys, .sightings = all.sightings};
    if (Wants(column, store::Column::kValues)) batch.values = all.values;
    if (Wants(column, store::Column::kState)) batch.state = all.state;
    if (Wants(column, store::Column::kMarks)) {
      batch.stamps = all.stamps;
      batch.ages = all.ages;
      batch.uses = all.uses;
    }
    return batch;
  }

 private:
  static size_t StateSizeOf(const store::Spec& spec, const Batches& batches) {
    const auto full = std::ranges::find_if(batches, [&](const store::RowBatch& batch) {
      return batch.sightings.empty() && spec.Width(batch.keys[0]) == spec.options.dim;
    });
    return full == batches.end() ? 0 : full->state.size() / full->keys.size();
  }

  Batches batches_;
  store::SavedClocks clocks_;
  uint64_t rows_ = 0;
  uint64_t candidates_ = 0;
};

Result<ShardFile> CompactShard(Disk& disk, const Checkpoint& chain, size_t shard,
                               const std::string& draft) {
  GW_ASSIGN(auto layers, OpenLayers(disk, chain, shard));
  std::list<BatchesSnapshot> snapshots;
  std::vector<TableToWrite> tables;
  for (TableLayers& table : layers) {
    const SavedTable& saved = *table.saved;
    const store::SavedClocks clocks = table.layers.front().stored.clocks;
    Batches batches;
    GW_RETURN_IF_ERROR(ShardReader(disk, {std::move(table)}).ForEach([&](auto& batch) {
      batches.push_back(std::move(batch.rows));
      return Status();
    }));
    tables.push_back({&snapshots.emplace_back(saved, std::move(batches), clocks)});
  }
  return WriteShard(disk, draft, chain.manifest.shards[shard].partition, tables);
}

Status WriteCopy(Disk& disk, const Checkpoint& chain, Checkpoint& copy) {
  for (size_t shard = 0; shard < copy.manifest.shards.size(); ++shard) {
    GW_ASSIGN(copy.manifest.shards[shard], CompactShard(disk, chain, shard, copy.folder));
  }
  for (WorkerFile& file : copy.manifest.worker_files) {
    GW_ASSIGN(const StateParts parts, ReadWorkerFile(disk, chain, file));
    GW_ASSIGN(file, WriteWorkerFile(disk, copy.folder, file.rank, parts));
  }
  return {};
}

}  // namespace

Result<Checkpoint> Compact(Disk& disk, const Checkpoint& chain, const std::string& folder) {
  Manifest manifest = chain.manifest;
  manifest.bases.clear();
  manifest.copy_of.reset();
  GW_ASSIGN(const std::string series, disk.RealPath(ParentOf(chain.folder)));
  if (const auto real = disk.RealPath(folder); real.ok() && *real == series) {
    manifest.copy_of = chain.manifest.copy_of.value_or(PlaceOf(chain.folder));
  }
  return WriteCheckpoint(disk, folder, std::move(manifest),
                         [&](Checkpoint& copy) { return WriteCopy(disk, chain, copy); });
}

}  // namespace gradwire::checkpoint
