#pragma once

#include <memory>

#include "store/retention.h"

namespace gradwire::store {

std::unique_ptr<Snapshot> SnapshotOfAll(const ShardBase& shard, Retention& kept, Extent extent);
// This snapshot has only the rows and candidates whose numbers are in the two sets.
std::unique_ptr<Snapshot> SnapshotOfSome(const ShardBase& shard, Retention& kept, Extent extent,
                                         RowSet only_rows, RowSet only_candidates);

}  // namespace gradwire::store
