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

// Ends a call early, with this cause.
using Canceller = std::function<void(const Status&)>;
// Puts a question to the scheduler. The answer comes on the caller's loop.
using Asker = std::function<Canceller(Question, SchedulerClient::Answered)>;

constexpr uint8_t RoleBit(Role role) { return static_cast<uint8_t>(1 << static_cast<int>(role)); }

// A meeting's Conclusion carries its error. These convert in each direction.
fb::ConclusionT ConclusionOf(const Status& status);
Status FailureIn(const fb::ConclusionT& conclusion);

// Takes a node to barriers and other meetings. A node that was restarted, or came late, runs its
// program from the top. Until it has caught up with the others, at the latest by ending a step, it
// therefore counts the meetings that it passes. From that the scheduler tells those that the job
// has behind it.
class MeetingClient {
 public:
  using Met = std::function<void(Result<fb::GatheredT>)>;

  MeetingClient(const Stats& stats, Asker ask) : stats_(stats), ask_(std::move(ask)) {}

  const Asker& ask() const { return ask_; }
  // Call on a late node, once it knows its rank's turns.
  void BeginRepeating(const fb::PrologueT& prologue = {}) {
    resumed_turns_ = stats_.turns.value();
    prologue_ = prologue;
  }
  // Call when a restore gives the program its rank's last state. True if the rank keeps its place
  // in saves and has never stepped, so that the program will not come to all its meetings again.
  bool GoOnFromSavedState() {
    moved_ = repeating() && prologue_.saved_progress;
    if (moved_) prologue_.overwritten_until = 0;
    return moved_;
  }
  bool repeating() const { return resumed_turns_ == stats_.turns.value(); }
  // It has yet to get past the meetings with which its program begins.
  bool opening() const { return repeating() && opening_; }

  // Call for each Set and Erase. False if an earlier process of this rank has made it, so that to
  // make it again would undo the training since.
  bool BeginOverwrite() {
    overwrote_ = true;
    return !repeating() || prologue_.overwritten_until == 0;
  }
  void NoteOtherWrite() { trained_ = true; }

  // Fills in what the arrival says of the node's progress.
  Canceller Meet(fb::ArrivalT arrival, std::optional<Duration> timeout, Met met);

 private:
  // Every worker comes to a `joint` meeting, so one that passes it with the others has caught up.
  void OnPassed(const fb::GatheredT& gathered, bool joint);

  const Stats& stats_;
  const Asker ask_;
  std::optional<uint64_t> resumed_turns_;
  bool opening_ = true;
  fb::PrologueT prologue_;
  bool moved_ = false;  // It goes on from a saved state.
  // These two are as in fb::Arrival.
  bool overwrote_ = false;
  bool trained_ = false;
  struct Counts {
    int all = 0;
    std::map<uint64_t, int> by_site;
  };
  // By name, roles, group and subject. A meeting counts from when the node arrives at it.
  std::map<std::tuple<std::string, uint8_t, int, std::string>, Counts> counts_;
};

}  // namespace gradwire::cluster
