#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "server/replica.h"

namespace gradwire::ps {

// A lane's round through all its shards, in slices between requests. It erases expired rows, gives
// free memory back to the system, and counts what the tables hold. It changes no result.
class Upkeep {
 public:
  struct Copy {
    const Partition* state = nullptr;  // Null if the lane has no copy of the partition.
    bool primary = false;
  };

  // `guard` runs each slice.
  Upkeep(LaneContext& lane, int index, std::function<Copy(uint32_t partition)> copy_of,
         std::function<void(const Task&)> guard);

 private:
  struct Place {
    uint32_t partition = 0;
    uint64_t table = 0;    // No table with a lower id is left to do in that partition.
    uint64_t vacated = 0;  // The cursor for Shard::Vacate.
  };

  void Schedule(Duration wait);
  void RunSlice();
  // Does a small piece of the work. Returns false at the end of the round.
  bool Step(Place& place);
  void Count(store::Shard& shard, uint32_t partition, bool primary);
  void EndRound();
  void TrimHeap();

  LaneContext& lane_;
  const int index_;
  const std::function<Copy(uint32_t)> copy_of_;
  const std::function<void(const Task&)> guard_;
  std::optional<Place> place_;  // Unset between rounds.
  bool vacating_ = false;
  // What this round has found so far.
  uint64_t shards_ = 0;
  uint64_t rows_ = 0;
  uint64_t bytes_ = 0;
  std::map<uint64_t, TableTally> tables_;
  // What the lane has added to the node's counters so far.
  uint64_t rows_counted_ = 0;
  uint64_t bytes_counted_ = 0;
  // The pool's owners_gone() after the last round, and after the last round that left it alone.
  uint64_t gone_ = 0;
  uint64_t gone_at_rest_ = 0;
  bool moved_ = false;  // Partitions have moved since the last trim.
  rpc::Timer timer_{lane_.endpoint.loop()};
};

}  // namespace gradwire::ps
