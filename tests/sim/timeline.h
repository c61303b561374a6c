#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/tables.h"

namespace gradwire::sim {

uint64_t StepsIn(const checkpoint::Manifest& manifest, int rank);
std::string StateIn(const checkpoint::Manifest& manifest, int rank);

// The steps of one epoch, and a plain model of what they do to the Weights. Where nobody can know
// whether a step or a push counts, it may count wholly or not at all, and all sights must agree.
class Timeline {
 public:
  enum class Counted : uint8_t { kNo, kMaybe, kYes };
  // One worker's part in one step.
  struct Part {
    Counted counted = Counted::kMaybe;
    bool empty = false;  // The worker was aligning, so its step was empty.
    // A second push, after the usual ones, on one half of the Weights.
    Counted extra = Counted::kNo;
    bool extra_dense = false;
    bool floods = false;  // The worker pushed more than fits into the Capped table.
  };

  // A value of one of KeysOfWeights.
  struct Weight {
    auto operator<=>(const Weight&) const = default;

    bool dense;
    size_t index;
    float value;
  };

  Timeline(size_t epoch, const Tables& tables, Contents base)
      : epoch_(epoch), tables_(tables), base_(std::move(base)) {}

  const Contents& base() const { return base_; }
  // Returns a value for each of KeysOfWeights. Zeros are not pushed, so a partition may get none.
  Floats Gradient(int rank, uint64_t step, bool dense, bool extra) const;
  // The state that a worker gives after `steps` steps.
  std::string State(int rank, uint64_t steps) const;
  uint64_t MarkOf(int rank, uint64_t step) const { return (epoch_ << 32) + (step << 8) + rank; }

  // Offer records that the worker calls Step, and Acknowledge that the call has returned.
  void Offer(int rank, uint64_t step, const Part& part) { parts_[step][rank] = part; }
  void Acknowledge(int rank, uint64_t step) { parts_[step][rank].counted = Counted::kYes; }
  // These record that the worker enters and leaves a call that may give empty steps for it.
  void BeginAligning(int rank, uint64_t step) { aligning_[rank] = step; }
  void EndAligning(int rank, uint64_t step, Counted counted = Counted::kYes);
  // A new process of the rank goes on from `step`. Unless it `may_skip`, it has missed nothing.
  void Resume(int rank, uint64_t step, bool may_skip);
  // Whether the rank has surely ended a step of its own.
  bool HasEnded(int rank) const;
  void CheckState(int rank, uint64_t steps, const std::string& state,
                  const std::string& where) const;

  void Saw(uint64_t step, bool dense, Floats weights, std::string where);
  void SawAll(uint64_t step, const Contents& contents, const std::string& where);
  // These record an acknowledged mark, and a mark that a pull missed after waiting for its step.
  void Marked(uint64_t mark) { marked_.insert(mark); }
  void Missed(uint64_t mark) { missed_.insert(mark); }
  // The worker was told of the step that failed, or was dropped and is past telling.
  void Told(int rank) { told_.insert(rank); }

  // Whether a step may have failed, and which worker surely took part in it but was never told.
  bool flooded() const;
  std::optional<int> Untold() const;
  void CheckCheckpoint(const std::string& folder, const Contents& checkpoint);
  // Returns every value that a weight may have had between two steps.
  std::set<Weight> Check() const;

 private:
  using Model = std::array<Floats, 2>;  // The sparse half is first, and the dense half is second.
  using Parts = std::map<int, Part>;
  struct Sight {
    bool dense;
    Floats weights;
    std::string where;
  };

  // Lists each way in which the step may have gone, with nothing left in doubt.
  std::vector<Parts> Outcomes(uint64_t step) const;
  static void NoteWeights(const Model& model, std::set<Weight>& weights);
  Model Apply(Model model, uint64_t step, const Parts& parts) const;

  const size_t epoch_;
  const Tables tables_;
  const Contents base_;
  std::map<uint64_t, Parts> parts_;  // The key is the step.
  std::map<int, uint64_t> aligning_;
  std::multimap<uint64_t, Sight> sights_;
  std::set<uint64_t> marked_;
  std::set<uint64_t> missed_;
  std::set<int> told_;
};

}  // namespace gradwire::sim
