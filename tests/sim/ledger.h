// What the workers did and were told, and what the design's promises make of that. A check that
// fails throws a Violation.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <vector>

#include "base/text.h"
#include "table/spec.h"

namespace gradwire::sim {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
void Require(bool holds, const Parts&... parts) {
  if (!holds) throw Violation(StrCat(parts...));
}

// The workers use two tables. Each push to `counts`, an asynchronous sum, adds one to keys that no
// other push has, so the rows say what became of every push. `model` is synchronous.
class Ledger {
 public:
  static constexpr uint64_t kKeysPerPush = 3;
  static constexpr uint64_t kModelKeys = 6;
  using Model = std::vector<float>;

  static const table::Spec& Counts();
  static const table::Spec& ModelSpec();
  static std::vector<uint64_t> KeysOfPush(uint64_t push);
  // A worker pushes for some keys only, so that some partitions get nothing in a step.
  static std::map<uint64_t, float> Gradient(int rank, uint64_t step);

  // Promise 1. A crash cancels what its process had pending.
  uint64_t BeginCall(uint64_t process);
  void EndCall(uint64_t call);
  void ForgetCallsOf(uint64_t process);
  void CheckNothingPending() const;

  // Promise 2. A poisoned push has a NaN for its first key.
  uint64_t BeginPush(bool poisoned);
  void EndPush(uint64_t push, const Status& result);
  void CheckCounts(const std::function<float(uint64_t key)>& read) const;

  // Promise 3, for a pull that the push's own worker made after it.
  void SawCounts(uint64_t push, const std::vector<float>& values);

  // Promises 3 and 4.
  void TookPart(int rank, uint64_t step) { ranks_by_step_[step].insert(rank); }
  void SawModel(uint64_t step, Model model) { models_.emplace_back(step, std::move(model)); }
  uint64_t steps() const { return ranks_by_step_.empty() ? 0 : ranks_by_step_.rbegin()->first + 1; }
  void CheckReads() const;

  uint64_t pushes() const { return pushes_.size(); }

 private:
  struct Push {
    bool poisoned;
    std::optional<Status> result;
    std::vector<float> least_seen = std::vector<float>(kKeysPerPush, 1);
  };

  std::map<uint64_t, uint64_t> pending_;  // Call to process.
  uint64_t last_call_ = 0;
  std::vector<Push> pushes_;
  std::map<uint64_t, std::set<int>> ranks_by_step_;
  std::vector<std::pair<uint64_t, Model>> models_;
};

}  // namespace gradwire::sim
