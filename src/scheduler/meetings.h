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

// Holds barriers, all-gathers, and the meetings at which workers align, merge, save and restore.
// schemas/control.fbs explains the terms. A meeting is a set of arrivals, so a repeated arrival
// counts once. Arrivals are not stored, since waiting nodes repeat them to a restarted scheduler.
// Only a restore is stored while it is served: it must reach all partitions even if a worker dies.
//
// A restarted worker comes again to meetings that the job has passed, and gets their answers from
// the History. It may also skip a meeting of the step that it resumed at, as when it died between a
// step and the save after it. The others then pass without it, once it has gone on. If a meeting
// may be either old or new, the arrival is in doubt until the others come or clearly will not.
class Meetings {
 public:
  struct Participant {
    NodeId node;
    fb::ArrivalT arrival;
    // The worker may have more steps to take, so a save must not fill them with empty steps.
    bool in_mid_loop = false;
  };
  using Conclude = std::function<void(fb::ConclusionT)>;
  // The host does the work that the workers have met for, such as a save, and then calls `conclude`
  // once. The participants are in the order of their ranks, and each arrival has a report.
  using Host = std::function<void(const std::vector<Participant>& participants, Conclude conclude)>;
  // A node that waits for others with no time limit.
  struct Wait {
    NodeId node;
    uint64_t call;
    const fb::ArrivalT* arrival;
    size_t meeting;  // The index in Waits::absent of the nodes that this one waits for.
  };
  struct Waits {
    std::vector<Wait> waits;
    std::vector<std::vector<NodeId>> absent;
  };

  // `step_of` gives the step that a worker is known to have reached. An arrival that is still in
  // doubt after `doubt_limit` is taken to repeat the old meeting.
  Meetings(Journal& journal, std::function<uint64_t(NodeId)> step_of, Duration doubt_limit)
      : journal_(journal), step_of_(std::move(step_of)), doubt_limit_(doubt_limit) {}

  // If the previous scheduler was serving a restore, `host` is given that restore inside this call.
  void SetHost(Host host);
  void Arrive(const Inquiry& call, fb::ArrivalT arrival);
  void Withdraw(const Inquiry& call, const fb::ItemT& item);
  void OnResumed(const Inquiry& call, const fb::ResumedT& resumed);
  // Call when a node has joined, finished, left or died.
  void OnMembersChanged();
  // Call periodically. Tells the callers held since before `time` who is absent, and to ask again.
  void Tick(Time time);
  // The pointers in the result are valid until another method is called.
  Waits CurrentWaits() const;

 private:
  struct Key {
    std::string name;
    uint8_t roles = 0;
    int group = -1;
    fb::Purpose purpose = fb::Purpose::Barrier;
    std::optional<NodeId> alone;  // Set if this worker saves by itself.
    friend auto operator<=>(const Key&, const Key&) = default;
  };
  // Identifies an arrival. It is live while that generation of the node is running.
  struct Place {
    NodeId node;
    uint32_t generation = 0;
    uint64_t call = 0;
    friend auto operator<=>(const Place&, const Place&) = default;
  };
  struct Arrived {
    Inquiry call;
    fb::ArrivalT arrival;
    bool held = true;        // The call is open. False from "ask again" until the node calls again.
    bool tentative = false;  // As in History::Match. The other workers may never come.
  };
  // Several threads of a node may be at one barrier. They pass it one after the other.
  using Arrivals = std::map<Place, Arrived>;
  struct Meeting {
    Arrivals arrivals;  // A dead worker's arrivals stay, for its restart.
    // The search for an absent node resumes here. Each node below it is not required, may skip the
    // meeting, or has a live arrival. Whatever ends that for a node must lower this to it.
    NodeId first_absent;
    bool serving = false;  // All have come, and the host has not concluded yet.
  };
  // An arrival that may repeat the meeting numbered `passed`. It joins no meeting while in doubt.
  struct Doubt {
    Inquiry call;
    fb::ArrivalT arrival;
    uint64_t passed = 0;
  };

  void Enter(const Inquiry& call, fb::ArrivalT arrival);
  // Returns true if the arrival joins no meeting, because it has been answered or is in doubt.
  bool AnswerAtOnce(const Key& key, const Place& place, Arrived& arrived);
  // Whether a running worker has come to this meeting from the same call site as `arrival`.
  bool SiteMatches(const Key& key, const fb::ArrivalT& arrival) const;
  // Whether the other workers will not join `participant`: one is past its step, or all wait
  // somewhere, which counts only if the meetings have just been `reviewed`. Of two workers in
  // doubt, this holds first for the one with the earlier step, or else the earlier `passed`.
  bool NobodyWillCome(const Key& key, NodeId participant, uint64_t step, uint64_t passed,
                      bool reviewed) const;
  void ReviewDoubts();
  // Lets each worker at a tentative save to which nobody else will come save by itself.
  void SeparateTentative(const Key& key, bool reviewed);
  // Whether the meeting is for the node's role and group.
  bool InScope(const Key& key, NodeId id) const;
  // Whether the node is in scope, belongs to the job, and has not finished.
  bool Required(const Key& key, NodeId id) const;
  // Whether the node has resumed after a restart, and the meeting's purpose lets it be skipped.
  bool MaySkip(const Key& key, NodeId id) const;
  bool Live(const Place& place) const;
  // The node's earliest arrival from its running process, or null.
  const Arrivals::value_type* FirstLive(const Meeting& meeting, NodeId id) const;
  // Whether a worker that has left or finished had resumed at `step`, and may have gone past it.
  bool SkippedByLeaver(uint64_t step) const;
  std::vector<NodeId> Absent(const Key& key, const Meeting& meeting) const;
  // Whether an absent, restarted worker is past `step`, or waits elsewhere for a node that is here.
  bool HasGoneOn(NodeId id, uint64_t step, const Key& key, const Meeting& meeting) const;
  // The arrivals that can pass the meeting now, or nothing if some node is still to come.
  std::optional<std::vector<Place>> ReadyToPass(const Key& key, Meeting& meeting) const;
  void Review(const Key& key);  // Passes the meeting as often as its arrivals allow.
  void Pass(const Key& key, const std::vector<Place>& passing);
  // Forgets the worker's resumptions, and its dead processes' arrivals, at steps before `step`.
  void ForgetRestarts(NodeId id, uint64_t step);
  void StoreParticipants(const Meeting& meeting, const std::vector<Place>& passing);
  // Answers the arrivals that have passed, and removes them from the meeting.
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
  // By worker: the last generation that was in doubt, and when its first doubt began.
  std::map<NodeId, std::pair<uint32_t, Time>> doubted_since_;
  uint64_t reviewed_ = 0;  // The view's version at the last OnMembersChanged.
};

}  // namespace gradwire::scheduler
