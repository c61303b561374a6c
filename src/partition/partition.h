#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "partition/incoming_restore.h"
#include "partition/snapshots.h"
#include "partition/step_buffer.h"
#include "partition/writers.h"

namespace gradwire::ps {

// Everything that one partition knows. It does no I/O and reads no clock: replicas that apply the
// same writes in the same order hold the same bits.
class Partition {
 public:
  Partition(ShardContext& context, const cluster::Layout& layout, uint32_t number);
  Partition(const Partition&) = delete;

  // Returns nothing if `write` is to be applied now, and otherwise its answer. See Writers::Check.
  std::optional<Status> Check(const Op& write) const;
  // Whether the write would be staged for a step after the current one. Such a write can wait with
  // no harm to the other workers, and WaitBehind gives it the answer that makes it do so.
  bool IsAhead(const Op& write) const;
  Status WaitBehind(const Op& write) const;
  // Whether a StepAhead may be applied, as a Step.
  bool MayStepAhead(const Op& step) const;
  // Returns the store in which `op` is about to look its keys up, or null if it will not.
  const store::RowStore* StoreSearchedBy(const Op& op) const;
  Status Apply(const Op& write, const store::FoundRows& found = {});
  // The reply to a read, or to a write that has been applied. It may be kRetry or kWaiting.
  Result<Buffer> Answer(const Op& op, const Prepared& prepared = {}) const;
  // Changes whenever an operation that was told kWaiting may have an answer.
  uint64_t progress() const { return progress_; }

  const Shards& shards() const { return shards_; }
  const StepClock& step_clock() const { return step_clock_; }
  const StepBuffer& step_buffer() const { return step_buffer_; }
  const Rounds& rounds() const { return rounds_; }
  // Unset unless this replica has applied a Capture that has not been released.
  const std::optional<Capture>& capture() const { return capture_; }
  // Call after each Capture. The tables cost memory for as long as the result is kept.
  CapturedTables TakeCapturedTables() { return std::exchange(captured_tables_, {}); }

  PartitionSnapshot TakeSnapshot();
  // A new partition is given a snapshot's image first, and then its staged writes and its rows.
  Status LoadImage(std::string_view bytes);
  Status LoadStaged(Op op);
  Status LoadRows(std::string_view bytes);

 private:
  Status Execute(const Op& op, const store::FoundRows& found);
  Status Update(const Op& op, const store::FoundRows& found);
  Status Create(const Op& op);
  Status Drop(uint64_t table, uint32_t count);
  Status ExecuteWorkerOp(const Op& op);
  Status Resume(const Op& op);
  Status ExecuteSchedulerOp(const Op& op);
  Status TakeCapture(uint64_t save, const fb::ClocksT& clocks);
  Status Restore(const Op& op, uint64_t attempt);
  // Applies as many steps of each worker group as `due` says.
  void Advance(const std::map<int, uint64_t>& due);
  void DiscardUnsealed(int rank);

  Result<Buffer> Read(const Op& op, const Prepared& prepared) const;
  Status CheckOpenStep(const Op& op) const;
  Status CheckVisible(const Op& read, const store::Spec& spec) const;
  Status CheckHeard(const Op& step) const;
  // The result includes the staged tunings of the rank `tunings_of`, if one is given.
  fb::ClocksT Clocks(std::optional<int> tunings_of = {}) const;

  const cluster::Layout layout_;
  Shards shards_;
  Writers writers_;
  StepClock step_clock_;
  Rounds rounds_;
  StepBuffer step_buffer_{shards_, step_clock_, rounds_};
  WorkerStates states_;
  IncomingRestore incoming_;
  std::optional<Capture> capture_;
  CapturedTables captured_tables_;
  bool trained_ = false;  // Something has been pushed since the job began or was restored.
  // As trained_, but a synchronous push counts only once it is applied, and only until a drop
  // leaves no rows. An automatic save of what is left would hide a good checkpoint.
  bool updated_ = false;
  uint64_t restored_ = 0;  // The attempt of the last restore, or 0.
  uint64_t progress_ = 0;
};

}  // namespace gradwire::ps
