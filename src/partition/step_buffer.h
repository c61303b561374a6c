#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>
#include <vector>

#include "partition/rounds.h"
#include "partition/shards.h"
#include "partition/step_clock.h"

namespace gradwire::ps {

// Keeps the writes to one partition's synchronous tables until their step is due. It then applies
// them by rank, and each rank's in the order made, so the order of arrival has no effect.
// A Keep waits only for its step to begin, so one that no Step follows still renews its rows.
class StepBuffer {
 public:
  StepBuffer(Shards& shards, StepClock& clock, Rounds& rounds)
      : shards_(shards), clock_(clock), rounds_(rounds) {}

  void Stage(Op op);
  void Unstage(const std::function<bool(const Op&)>& chosen);
  // Forgets every staged write and every failed step.
  void Clear();
  auto staged() const { return staged_ | std::views::values | std::views::join; }
  uint64_t bytes() const { return bytes_; }
  bool MayHaveMeasureIn(uint64_t step) const { return measured_step_ >= step; }

  // Applies the group's steps below `steps`, and tells the clock.
  void Advance(int group, uint64_t steps);
  // Applies a step's edits ahead of its other writes.
  void ApplyEdits(int group, uint64_t step);
  // Applies one edit at once. The edit need not have been staged.
  Status ApplyEdit(const Op& edit, store::Shard& shard);

  // The settings that the read's step will use, given the tunings that are staged.
  store::OptimizerSettings SettingsIn(const Op& read, const store::Shard& shard) const;
  // This partition's share of the norm that a staged Measure asks for, or kWaiting. The share is
  // computed again only when the question or the partition's `progress` has changed.
  Result<double> NormShare(const Op& measure, uint64_t progress) const;

  // The latest steps that a table could not apply, oldest first, and how many there have been.
  const std::deque<fb::FailedStepT>& failed_steps() const { return failed_steps_; }
  uint64_t failures() const { return failures_; }
  void LoadFailedStep(const fb::FailedStepT& failed) { failed_steps_.push_back(failed); }

 private:
  using Key = std::tuple<int, uint64_t, int>;  // The worker group, the step and the rank.

  void ApplyKeeps(int group, uint64_t step);
  void ApplyStep(int group, uint64_t step);
  void NoteIfFailed(uint64_t table, int group, uint64_t step, const Status& result);
  double SumNorm(int group, uint64_t step, size_t round, double order, int contributors) const;

  Shards& shards_;
  StepClock& clock_;
  Rounds& rounds_;
  std::map<Key, std::vector<Op>> staged_;
  uint64_t bytes_ = 0;                     // The memory that the staged writes take.
  std::optional<uint64_t> measured_step_;  // No Measure is staged for a later step.
  // The last share of a norm, after its question: the progress, group, step, round and order.
  mutable std::optional<std::pair<std::tuple<uint64_t, int, uint64_t, size_t, double>, double>>
      last_norm_;
  std::deque<fb::FailedStepT> failed_steps_;
  uint64_t failures_ = 0;
};

}  // namespace gradwire::ps
