#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// What a restarted or late node needs, since it runs its program from the top: the meetings that
// the job passed before its first step, and those that each node has passed since its last. It also
// knows the steps at which such workers took up their programs. All of it is stored.
class History {
 public:
  explicit History(Journal& journal);

  // Takes the meeting's name, and what it lists of each participant. The answer may be too large to
  // keep.
  void Add(fb::PassedMeetingT meeting, const Buffer& answer);
  // What an arrival is to the job.
  struct Match {
    const fb::PassedMeetingT* repeated = nullptr;  // Null if the meeting is to be held.
    // Only its name and order say so. A call in a loop has those of one from before the first step.
    bool doubtful = false;
    // It looks like a save that the job has behind it, but no such save holds the node's steps.
    bool tentative = false;
  };
  Match Find(NodeId node, const fb::ArrivalT& arrival) const;
  // Once a worker has `stepped`, its program is sure to take the same path only up to its restore.
  fb::PrologueT PrologueOf(NodeId node, bool stepped) const;

  void AddResumption(NodeId node, uint64_t step);
  // By node. A worker may have passed over the meetings of these steps.
  const std::map<NodeId, std::set<uint64_t>>& resumptions() const { return resumptions_; }
  // Forgets those of `node` before `step`.
  void ForgetResumptions(NodeId node, uint64_t step);

 private:
  bool Needed(const fb::PassedMeetingT& meeting) const;
  void StoreResumptions();

  Journal& journal_;
  std::map<uint64_t, fb::PassedMeetingT>& meetings_;
  std::map<uint32_t, uint64_t> turns_;  // Of each node, at its last meeting.
  std::map<NodeId, std::set<uint64_t>> resumptions_;
};

}  // namespace gradwire::scheduler
