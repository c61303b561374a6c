#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "base/world.h"
#include "cluster/scheduler_client.h"
#include "schemas/control_generated.h"

namespace gradwire::cluster {

// Ends a pending call early, with the given error.
using Canceller = std::function<void(const Status&)>;
// Puts a question to the scheduler. The answer is delivered on the caller's loop.
using Asker = std::function<Canceller(Question, SchedulerClient::Answered)>;

constexpr uint8_t RoleBit(Role role) { return static_cast<uint8_t>(1 << static_cast<int>(role)); }

// These two convert between a Status and the error fields of a meeting's Conclusion.
fb::ConclusionT ConclusionOf(const Status& status);
Status FailureIn(const fb::ConclusionT& conclusion);

// A node's side of meetings, whose terms schemas/control.fbs explains. A restarted or late node
// runs its program from the top, and is `repeating` until it catches up or ends a step. Meanwhile
// it counts its meetings, so that the scheduler can recognize those that the job has passed.
class MeetingClient {
 public:
  using Met = std::function<void(Result<fb::GatheredT>)>;

  MeetingClient(const Stats& stats, Asker ask) : stats_(stats), ask_(std::move(ask)) {}

  const Asker& ask() const { return ask_; }
  // Call on a restarted or late node, once stats.turns has the count of its rank.
  void BeginRepeating(const fb::PrologueT& prologue = {}) {
    resumed_turns_ = stats_.turns.value();
    prologue_ = prologue;
  }
  // Call when a restore gives the program its rank's saved state. Returns true if the rank saved
  // its training without ever ending a step, so that the program will not repeat every meeting.
  bool GoOnFromSavedState() {
    from_saved_state_ = repeating() && prologue_.saved_progress;
    if (from_saved_state_) prologue_.overwritten_until = 0;
    return from_saved_state_;
  }
  bool repeating() const { return resumed_turns_ == stats_.turns.value(); }
  // Whether the node is still repeating the meetings that the job passed before its first step.
  bool opening() const { return repeating() && opening_; }

  // Call for each Set and Erase. Returns false if an earlier process of this rank has already made
  // the write. It must then be skipped, since it would undo the training since.
  bool BeginOverwrite() {
    overwrote_ = true;
    return !repeating() || prologue_.overwritten_until == 0;
  }
  void NoteOtherWrite() { trained_ = true; }

  // Adds the node's progress to `arrival` and sends it. `met` gets the meeting's answer.
  Canceller Meet(fb::ArrivalT arrival, std::optional<Duration> timeout, Met met);

 private:
  // No worker can skip a `joint` meeting, so one that passes it with the others has caught up.
  void OnPassed(const fb::GatheredT& gathered, bool joint);

  const Stats& stats_;
  const Asker ask_;
  std::optional<uint64_t> resumed_turns_;  // The turns at BeginRepeating. Reset on catching up.
  bool opening_ = true;
  fb::PrologueT prologue_;
  bool from_saved_state_ = false;  // GoOnFromSavedState has returned true.
  bool overwrote_ = false;         // Set or Erase has been called since the last meeting.
  bool trained_ = false;           // Some other write has been made, at any time.
  struct Counts {
    int all = 0;
    std::map<uint64_t, int> by_site;
  };
  // The meetings reached while repeating, pending ones too, by name, roles, group and subject.
  std::map<std::tuple<std::string, uint8_t, int, std::string>, Counts> counts_;
};

}  // namespace gradwire::cluster
