#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/shard_reader.h"
#include "gradwire/node.h"
#include "worker/warm_plan.h"

namespace gradwire::ps {

// One worker's share of a checkpoint, in one attempt at a restore or a warm start. It turns the
// files into table calls. One thread at a time may use it.
struct Share {
  // Opens the checkpoint that the scheduler has chosen, and reads the state of the worker `rank`.
  Status Open(Disk& disk, const fb::ConclusionT& plan, int rank);
  TableCalls PrepareCalls(const Sharding& sharding, uint64_t attempt) const;
  // Returns nothing after the last batch of the last file.
  Result<std::optional<TableCalls>> NextLoads(Disk& disk, const Sharding& sharding,
                                              uint64_t attempt);

  checkpoint::Checkpoint checkpoint;
  uint64_t step = 0;  // A restored worker goes on from this step, with `state`.
  StateParts state;
  std::optional<WarmPlan> warm;  // For a warm start, this is set after Open.

 private:
  Status OpenNextFile(Disk& disk);
  Result<std::optional<checkpoint::ShardReader::Batch>> NextBatch();

  size_t next_file_ = 0;
  size_t stride_ = 1;
  std::optional<checkpoint::ShardReader> reader_;
  // The dense chunks that belong to the current file and were never written. A warm start loads
  // their initial values, since the open table's are others.
  std::deque<std::pair<const checkpoint::SavedTable*, uint64_t>> unwritten_;
};

// Returns the saved rank that each worker continues: the one with its node_id, else its own rank,
// else one that nobody else continues. A rank past the saved ones stands for none.
std::vector<size_t> MatchWorkers(const std::vector<int>& ranks,
                                 const std::vector<std::string>& node_ids,
                                 const std::vector<std::string>& saved_ids);

}  // namespace gradwire::ps
