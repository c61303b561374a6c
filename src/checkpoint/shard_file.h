// The file of one partition. Each call holds a few MiB, whatever the size of the file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"
#include "table/shard.h"

namespace gradwire::checkpoint {

// Writes one snapshot of each table, durably. A host that does not see `draft` is told that the
// folder is not shared.
Result<ShardFile> WriteShard(Disk& disk, const std::string& draft, uint32_t partition,
                             std::span<const std::unique_ptr<table::Snapshot>> snapshots);

// Checks every byte, and everything that ReadShard could refuse. Errors name the file.
Status VerifyShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard);

// Visits the batches that Shard::Load takes, or for a values-only table their keys and values. A
// dense batch is one chunk of the saved spec. It checks sizes but not the checksum: verify every
// file first, so that nothing is half loaded.
using BatchVisitor = std::function<Status(const SavedTable& table, table::RowBatch batch)>;
Status ReadShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard,
                 const BatchVisitor& visit);

}  // namespace gradwire::checkpoint
