#pragma once

#include <cstdint>
#include <memory>

#include "store/row_store.h"
#include "store/shard_base.h"

namespace gradwire::store {

// `latest_stamp` is that of the shard's latest write, or 0 if the shard does not order its writes.
std::unique_ptr<Snapshot> SnapshotOfAll(const ShardBase& shard, RowStore& rows,
                                        RowStore& candidates, uint64_t latest_stamp);
// This snapshot has only the rows and candidates whose numbers are in the two sets.
std::unique_ptr<Snapshot> SnapshotOfSome(const ShardBase& shard, RowStore& rows, RowSet only_rows,
                                         RowStore& candidates, RowSet only_candidates);

}  // namespace gradwire::store
