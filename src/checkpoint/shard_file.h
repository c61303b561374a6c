// The file of one partition. Each call holds a few MiB, whatever the size of the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_layout.h"
#include "gradwire/status.h"
#include "store/shard.h"

namespace gradwire::checkpoint {

// Writes one snapshot of each table, durably. A host that does not see `draft` is told that the
// folder is not shared.
Result<ShardFile> WriteShard(Disk& disk, const std::string& draft, uint32_t partition,
                             std::span<const std::unique_ptr<store::Snapshot>> snapshots);

// Checks every byte, and everything that a ShardReader could refuse. Errors name the file.
Status VerifyShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard);

// Gives the batches that Shard::Load takes, or for a values-only table those that Shard::LoadValues
// takes. A dense batch is one chunk of the saved spec. It checks sizes but not the checksum: verify
// every file first, so that nothing is half loaded.
class ShardReader {
 public:
  struct Batch {
    const SavedTable* table;  // Points into the checkpoint's manifest.
    store::RowBatch rows;
  };

  // `checkpoint` must outlive the reader and its batches.
  static Result<ShardReader> Open(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard);

  // The next batch, or nothing at the end of the file. A reader that has failed is of no more use.
  Result<std::optional<Batch>> Next();

 private:
  // How much of the current table has been read.
  struct Progress {
    uint64_t rows = 0;
    uint64_t candidates = 0;
    uint64_t state_floats = 0;  // Counted only for a dense table, whose chunks may differ in it.
  };

  explicit ShardReader(ShardLayout layout) : layout_(std::move(layout)) {}

  Status ReadChunk(const StoredTable& stored, store::RowBatch& batch);
  Status ReadRows(const StoredTable& stored, store::RowBatch& batch);
  Status ReadCandidates(const StoredTable& stored, store::RowBatch& batch);

  ShardLayout layout_;
  size_t table_ = 0;  // The current table's index in layout_.tables.
  Progress done_;
};

}  // namespace gradwire::checkpoint
