#pragma once

#include <functional>
#include <utility>

#include "checkpoint/shard_reader.h"

namespace gradwire::checkpoint {

using BatchVisitor = std::function<Status(const SavedTable& table, store::RowBatch batch)>;

// Visits each batch of every partition, and stops at the first error.
inline Status ReadShards(Disk& disk, const Checkpoint& checkpoint, const BatchVisitor& visit) {
  for (size_t shard = 0; shard < checkpoint.manifest.shards.size(); ++shard) {
    GW_ASSIGN(auto layers, OpenLayers(disk, checkpoint, shard));
    GW_RETURN_IF_ERROR(ShardReader(disk, std::move(layers)).ForEach([&](ShardReader::Batch& batch) {
      return visit(*batch.table, std::move(batch.rows));
    }));
  }
  return {};
}

}  // namespace gradwire::checkpoint
