#pragma once

#include <functional>
#include <utility>

#include "base/text.h"
#include "checkpoint/shard_file.h"

namespace gradwire::checkpoint {

using BatchVisitor = std::function<Status(const SavedTable& table, store::RowBatch batch)>;

// Visits each batch of a ShardReader, and stops at the first error.
inline Status ReadShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard,
                        const BatchVisitor& visit) {
  GW_ASSIGN(auto reader, ShardReader::Open(disk, checkpoint, shard));
  while (true) {
    GW_ASSIGN(auto batch, reader.Next());
    if (!batch) return {};
    GW_RETURN_IF_ERROR(visit(*batch->table, std::move(batch->rows)));
  }
}

}  // namespace gradwire::checkpoint
