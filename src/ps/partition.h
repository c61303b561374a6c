#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "ps/quorum.h"
#include "ps/rounds.h"
#include "ps/shards.h"
#include "ps/writers.h"

namespace gradwire::ps {

using TableSnapshots = std::vector<std::unique_ptr<table::Snapshot>>;

// A partition at one place in its log.
struct PartitionSnapshot {
  Buffer image;
  std::vector<Op> staged;
  TableSnapshots tables;
};

// The tables at the step of a checkpoint.
struct Capture {
  uint64_t save = 0;
  Buffer description;  // An fb::Captured.
  TableSnapshots tables;
};

// Everything that one partition knows. It does no I/O and reads no clock: replicas that apply the
// same writes in the same order hold the same bits.
class Partition {
 public:
  Partition(ShardContext& context, const cluster::Layout& layout, uint32_t number);
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  // Nothing if `write` is to be applied now; otherwise its answer. See Writers::Check.
  std::optional<Status> Check(const Op& write) const;
  Status Apply(const Op& write);
  // The reply to a read, or to a write that has been applied. May be kRetry or kWaiting.
  Result<Buffer> Answer(const Op& op) const;
  // Changes when an answer that was kWaiting may no longer be.
  uint64_t progress() const { return progress_; }

  const Shards& shards() const { return shards_; }
  const Quorum& quorum() const { return quorum_; }
  const Rounds& rounds() const { return rounds_; }
  // Null unless this replica has applied a Capture that has not been released.
  const std::shared_ptr<const Capture>& capture() const { return capture_; }

  PartitionSnapshot TakeSnapshot();
  // A new partition is given a snapshot's image, and then its other pieces.
  Status LoadImage(std::string_view bytes);
  Status LoadStaged(Op op);
  Status LoadRows(std::string_view bytes);

 private:
  using StageKey = std::tuple<int, uint64_t, int>;  // Worker group, step and rank.

  // partition.cc
  Status Execute(const Op& op);
  Status Create(const Op& op);
  Status Update(const Op& op, table::Shard& shard);
  Result<Buffer> Read(const Op& op) const;

  // partition_steps.cc
  Status ExecuteStepOp(const Op& op);
  Status CheckOpenStep(const Op& op) const;
  Status CheckVisible(const Op& read, const table::Spec& spec) const;
  Status CheckStagingRoom(const Op& write) const;
  void Stage(Op op);
  void Advance(const std::map<int, uint64_t>& due);
  void ApplyStep(int group, uint64_t step);
  void Expire();
  void DiscardFrom(int rank, uint64_t step);
  uint64_t CheckpointStep(int rank) const;
  Status TakeCapture(const Op& op);

  const cluster::Layout layout_;
  Shards shards_;
  Writers writers_;
  Quorum quorum_;
  Rounds rounds_;
  std::map<StageKey, std::vector<Op>> staged_;
  uint64_t staged_bytes_ = 0;
  // By rank, then by the number of steps that the worker had ended.
  std::map<int, std::map<uint64_t, Buffer>> states_;
  // By table and worker group: a step that could not be applied, which the next pull reports.
  std::map<std::pair<uint64_t, int>, std::pair<uint64_t, Status>> failed_steps_;
  std::shared_ptr<const Capture> capture_;
  fb::Training training_ = fb::Training::NotBegun;
  uint64_t progress_ = 0;
};

}  // namespace gradwire::ps
