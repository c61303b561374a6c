#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/tables.h"
#include "sim/timeline.h"

namespace gradwire::sim {

// Records what the workers did and were told in all the jobs of a seed, and checks the design's
// promises against the record. Each restore begins an epoch, which goes on from a checkpoint.
class Ledger {
 public:
  // A push to the Counts.
  struct Push {
    size_t epoch;
    int rank;
    uint64_t step;  // That of the push, or of the Set or Erase that came after it.
    bool dense;
    std::optional<Status> result;
    // The value that a later Set or Erase gave the push's keys, and whether it was acknowledged.
    std::optional<float> overwrite;
    bool overwritten = false;
  };
  // A worker's save that succeeded.
  struct Save {
    std::string checkpoint;
    int rank;
    uint64_t step;
  };

  explicit Ledger(const Tables& tables) : tables_(tables) { BeginEpoch({}); }

  size_t BeginEpoch(Contents base);
  Timeline& epoch(size_t number) { return epochs_.at(number); }
  size_t last_epoch() const { return epochs_.size() - 1; }

  // Checks what the servers have at the end of a job.
  void CheckModel(const Contents& model);
  void CheckCheckpoint(const std::string& folder, const Contents& checkpoint);
  // Call this last, since the other checks add observations to the epochs.
  void CheckEpochs() const;

  std::deque<Push> pushes;
  std::vector<Save> saves;
  // What readers have seen of the Weights. A reader cannot tell the step, or even the epoch.
  std::set<Timeline::Weight> glimpses;

 private:
  // `settled` says whether the contents must have what was acknowledged of a push.
  void CheckCounts(const Contents& contents, size_t epoch, const std::string& where,
                   const std::function<bool(const Push&)>& settled) const;

  const Tables tables_;
  std::deque<Timeline> epochs_;
};

}  // namespace gradwire::sim
