#pragma once

#include <cstdint>

#include "partition/rounds.h"
#include "partition/shards.h"
#include "partition/worker_states.h"

namespace gradwire::ps {

// The tables and worker states that a restore or a warm start has brought to one partition so far.
// They stay apart from `open`, the tables in use, until the scheduler switches to them.
class IncomingRestore {
 public:
  IncomingRestore(ShardContext& context, uint32_t partitions, Shards& open)
      : open_(open), shards_(context, partitions) {}

  // Refuses an attempt before the current one. A later one drops what has arrived so far.
  Status EnterAttempt(uint64_t attempt);
  // Applies a Prepare, Load, LoadValues, LoadState or Discard of the current attempt.
  Status Apply(const Op& op);
  // Puts the tables to use, replaces `states`, and ends the attempt.
  Status Switch(WorkerStates& states, Rounds& rounds);
  // Lays the rows over those of the tables in use, and ends the attempt.
  Status Overlay(Rounds& rounds);

  void SetTime(uint64_t time) { shards_.SetTime(time); }

  // Each table's id is masked with kIncoming.
  const Shards& shards() const { return shards_; }
  void Save(fb::PartitionImageT& image) const;
  Status Load(const fb::PartitionImageT& image);

 private:
  void Reset(uint64_t next_attempt);

  Shards& open_;
  uint64_t attempt_ = 0;
  Shards shards_;
  WorkerStates states_;
};

}  // namespace gradwire::ps
