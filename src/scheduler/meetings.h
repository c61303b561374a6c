#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/history.h"
#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Barriers, all-gathers, and the meetings at which workers align, merge, save and restore. Each is
// a set of nodes that have arrived, so a repeated arrival counts once and a node that leaves the
// job is no longer waited for. Arrivals are not stored: after a restart of the scheduler, the nodes
// that still wait repeat them. Only a restore is stored while it is served, since it must reach all
// partitions even if a worker dies too.
//
// A restarted worker comes again to meetings that the job has passed, and gets their answers from
// the History. It may also pass over one, as when it died between a step and the save that follows
// it in a loop. It is excused from a meeting of the step that it resumed at once it has gone on.
// Where its meeting may or may not be an old one, it waits until the others come or show that they
// will not.
class Meetings {
 public:
  struct Participant {
    NodeId node;
    fb::ArrivalT arrival;
    // It may have more steps to take, so a save must not give empty ones for it.
    bool in_mid_loop = false;
  };
  using Conclude = std::function<void(fb::ConclusionT)>;
  // Does what these workers, in the order of their ranks, have met for, and then calls `conclude`
  // once. The report of each is set.
  using Host = std::function<void(const std::vector<Participant>& participants, Conclude conclude)>;
  // A node that waits for others with no time limit.
  struct Wait {
    NodeId node;
    uint64_t call;
    const fb::ArrivalT* arrival;
    size_t meeting;  // An index into `absent`.
  };
  struct Waits {
    std::vector<Wait> waits;
    std::vector<std::vector<NodeId>> absent;
  };

  // `step_of` gives the step that a worker is known to have reached. After `doubt_limit`, a meeting
  // that is still in doubt counts as an old one.
  Meetings(Journal& journal, std::function<uint64_t(NodeId)> step_of, Duration doubt_limit)
      : journal_(journal), step_of_(std::move(step_of)), doubt_limit_(doubt_limit) {}

  // The host is at once given the restore that the last scheduler was serving, if there is one.
  void SetHost(Host host);
  void Arrive(const Inquiry& call, fb::ArrivalT arrival);
  void Withdraw(const Inquiry& call, const fb::ItemT& item);
  void OnResumed(const Inquiry& call, const fb::ResumedT& resumed);
  // Call when a node has come, finished or gone.
  void OnMembersChanged();
  // Call now and then. Tells calls received before `time` whom they wait for, and to ask again.
  void Tick(Time time);
  // Valid until the next call of another method.
  Waits CurrentWaits() const;

 private:
  struct Key {
    std::string name;
    uint8_t roles = 0;
    int group = -1;
    fb::Purpose purpose = fb::Purpose::Barrier;
    std::optional<NodeId> alone;  // Nobody else is invited.
    friend auto operator<=>(const Key&, const Key&) = default;
  };
  struct Place {
    NodeId node;
    uint32_t generation = 0;
    uint64_t call = 0;
    friend auto operator<=>(const Place&, const Place&) = default;
  };
  struct Arrived {
    Inquiry call;
    fb::ArrivalT arrival;
    bool held = true;
    // It is at a save that may be one which the job has behind it, and then nobody else comes.
    bool tentative = false;
  };
  // A node's threads may be at one barrier together. They pass it one after the other.
  using Arrivals = std::map<Place, Arrived>;
  struct Meeting {
    Arrivals arrivals;     // Those of a worker that has died stay, for its restart.
    NodeId first_absent;   // Nobody before this one is absent, so the search goes on from here.
    bool serving = false;  // All have come, and the host has yet to conclude.
  };
  // An arrival that may repeat the meeting `passed`, and that is at no meeting until that is known.
  struct Doubt {
    Inquiry call;
    fb::ArrivalT arrival;
    uint64_t passed = 0;
  };

  void Enter(const Inquiry& call, fb::ArrivalT arrival);
  // Whether the call needs no meeting, or none yet.
  bool AnswerAtOnce(const Key& key, const Place& place, Arrived& arrived);
  // Another worker has come to the meeting from the same place in the program.
  bool SiteMatches(const Key& key, const fb::ArrivalT& arrival) const;
  // The others are not going to join the participant: one has gone past its step, or, once meetings
  // have been `reviewed`, all wait somewhere. Of two participants in doubt, the one with the
  // earlier step or the earlier meeting `passed` is forsaken first.
  bool NobodyWillCome(const Key& key, NodeId participant, uint64_t step, uint64_t passed,
                      bool reviewed) const;
  void ReviewDoubts();
  // Lets each tentative participant that is forsaken save by itself.
  void SeparateTentative(const Key& key, bool reviewed);
  bool InScope(const Key& key, NodeId id) const;
  bool Required(const Key& key, NodeId id) const;
  bool MaySkip(const Key& key, NodeId id) const;
  bool Live(const Place& place) const;
  // The node's earliest arrival from its running process, or null.
  const Arrivals::value_type* FirstLive(const Meeting& meeting, NodeId id) const;
  // A worker that has left may have passed over a meeting of this step, on its way to later steps.
  bool SkippedByLeaver(uint64_t step) const;
  std::vector<NodeId> Absent(const Key& key, const Meeting& meeting) const;
  // A restarted worker that is not at the meeting is past `step`, or waits for one that is there.
  bool HasGoneOn(NodeId id, uint64_t step, const Key& key, const Meeting& meeting) const;
  // The arrivals that pass the meeting now, or nothing if someone is still to come.
  std::optional<std::vector<Place>> ReadyToPass(const Key& key, Meeting& meeting) const;
  void Review(const Key& key);
  void Pass(const Key& key, const std::vector<Place>& passing);
  // Forgets the steps before `step` that the worker resumed at, and where it died in them.
  void ForgetRestarts(NodeId id, uint64_t step);
  void StoreParticipants(const Meeting& meeting, const std::vector<Place>& passing);
  void Release(const Key& key, const std::vector<Place>& passing, const Buffer& whole,
               const Buffer& brief);

  Journal& journal_;
  const cluster::View& view_ = journal_.view();
  History history_{journal_};
  const std::function<uint64_t(NodeId)> step_of_;
  const Duration doubt_limit_;
  Host host_;
  std::map<Key, Meeting> meetings_;
  std::map<Place, Doubt> doubts_;
  // By worker: a generation, and when that was first in doubt.
  std::map<NodeId, std::pair<uint32_t, Time>> doubted_since_;
  uint64_t reviewed_ = 0;  // A version of the view.
};

}  // namespace gradwire::scheduler
