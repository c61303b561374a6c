#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "base/text.h"
#include "partition/rounds.h"
#include "partition/shards.h"
#include "partition/step_clock.h"
#include "partition/worker_states.h"
#include "partition/writers.h"

namespace gradwire::ps {

using TableSnapshots = std::vector<std::unique_ptr<store::Snapshot>>;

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
  const StepClock& step_clock() const { return step_clock_; }
  const Rounds& rounds() const { return rounds_; }
  // The latest steps that a table could not apply, oldest first, and how many there have been.
  const std::deque<fb::FailedStepT>& failed_steps() const { return failed_steps_; }
  uint64_t failures() const { return failures_; }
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
  Status CheckGroups(const store::Spec& spec) const;
  Status Create(const Op& op);
  Status Drop(uint64_t table, uint32_t count);
  Status Update(const Op& op, store::Shard& shard);
  Status Edit(const Op& op, store::Shard& shard);
  Result<Buffer> Read(const Op& op) const;

  // partition_steps.cc
  Status ExecuteWorkerOp(const Op& op);
  Status ExecuteSchedulerOp(const Op& op);
  Status CheckOpenStep(const Op& op) const;
  Status CheckVisible(const Op& read, const store::Spec& spec) const;
  Status CheckStagingRoom(const Op& write) const;
  store::OptimizerSettings SettingsIn(const Op& read, const store::Shard& shard) const;
  Result<Buffer> AnswerMeasure(const Op& measure) const;
  Status CheckHeard(const Op& step) const;
  fb::ClocksT Clocks() const;
  fb::ClocksT ClocksWithTuningsOf(int rank) const;
  static uint64_t StagedBytes(const Op& op) { return sizeof(Op) + op.payload.size(); }
  void Stage(Op op);
  template <typename Predicate>
  void Unstage(std::vector<Op>& ops, Predicate chosen) {
    for (const Op& op : ops) staged_bytes_ -= chosen(op) ? StagedBytes(op) : 0;
    std::erase_if(ops, chosen);
  }
  void Advance(const std::map<int, uint64_t>& due);
  void ApplyEdits(int group, uint64_t step);
  void ApplyStep(int group, uint64_t step);
  void NoteFailure(uint64_t table, int group, uint64_t step, const Status& cause);
  void Expire();
  void DiscardUnsealed(int rank);

  // partition_checkpoints.cc
  Status TakeCapture(const Op& op);
  Status ExecuteRestoreOp(const Op& op);
  Status Prepare(const Op& op);
  Status LoadIncoming(const Op& op);
  Status Switch(const Op& op);
  void DropIncoming(uint64_t next_attempt);

  const cluster::Layout layout_;
  Shards shards_;
  Writers writers_;
  StepClock step_clock_;
  Rounds rounds_;
  std::map<StageKey, std::vector<Op>> staged_;
  uint64_t staged_bytes_ = 0;
  // No Measure is staged for a step later than this one.
  std::optional<uint64_t> measured_step_;
  // The last answer to a Measure, by progress, group, step, round and order. It spares the other
  // workers the sum.
  mutable std::optional<std::pair<std::tuple<uint64_t, int, uint64_t, size_t, double>, double>>
      last_norm_;
  WorkerStates states_;
  std::deque<fb::FailedStepT> failed_steps_;
  uint64_t failures_ = 0;
  std::shared_ptr<const Capture> capture_;
  // These two are as in fb::Clocks.
  bool trained_ = false;
  uint64_t restored_ = 0;
  // What the restore's attempt `attempt_` has brought. Earlier attempts are refused.
  uint64_t attempt_ = 0;
  Shards incoming_;
  WorkerStates incoming_states_;
  uint64_t progress_ = 0;
};

inline bool FollowsLead(const store::Spec& spec) {
  return std::holds_alternative<Async>(spec.options.consistency);
}

// Runs `work`, in which a custom optimizer may throw, and gives that as an error.
template <typename Work>
Status CatchingRules(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;  // It would not happen on the other replicas, so this one cannot go on.
  } catch (...) {
    return Fail(Code::kInvalidArgument, "a custom optimizer threw: ", ExceptionText());
  }
}

}  // namespace gradwire::ps
