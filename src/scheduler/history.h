#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Keeps what a restarted or late node needs when it runs its program from the top: the opening
// meetings, and those that each node has passed since its last step. It also keeps the steps at
// which such workers resumed. All of this is stored. schemas/control.fbs explains the terms.
class History {
 public:
  explicit History(Journal& journal);

  // Records a meeting that has been passed, and sets its `number`, `opening` and `answer`. The
  // answer is left empty if it is too large to keep.
  void Add(fb::PassedMeetingT meeting, const Buffer& answer);
  // How an arrival relates to the meetings that the job has passed.
  struct Match {
    const fb::PassedMeetingT* repeated = nullptr;  // Null if the arrival is at a new meeting.
    // Only the name and order match, as they would for a call in a loop and an opening meeting.
    bool doubtful = false;
    // The arrival looks like a save that the job has passed, but none holds the node's steps.
    bool tentative = false;
  };
  Match Find(NodeId node, const fb::ArrivalT& arrival) const;
  // If the worker has `stepped`, its program is sure to repeat itself only up to its restore.
  fb::PrologueT PrologueOf(NodeId node, bool stepped) const;

  void AddResumption(NodeId node, uint64_t step);
  // The steps at which each worker has resumed. It may have skipped the meetings of those steps.
  const std::map<NodeId, std::set<uint64_t>>& resumptions() const { return resumptions_; }
  // Forgets the resumptions of `node` at steps before `step`.
  void ForgetResumptions(NodeId node, uint64_t step);

 private:
  bool Needed(const fb::PassedMeetingT& meeting) const;  // Whether a node may yet repeat it.
  void StoreResumptions();

  Journal& journal_;
  std::map<uint64_t, fb::PassedMeetingT>& meetings_;
  std::map<uint32_t, uint64_t> turns_;  // By packed node: its turns at its last meeting.
  std::map<NodeId, std::set<uint64_t>> resumptions_;
};

}  // namespace gradwire::scheduler
