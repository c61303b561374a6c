#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/client.h"
#include "coordinator/chains.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// Runs the scheduler's saves, one at a time: on request, on an interval, on a signal that a program
// handles, and last of all when the job is ended.
class Checkpointer {
 public:
  // `client` must be set before the first save begins.
  Checkpointer(rpc::Endpoint& endpoint, const Config& config, scheduler::Scheduler& scheduler,
               std::optional<Client>& client);

  void OnPhase(cluster::Phase phase);
  // `conclude` gets the save's result or, in the `background`, its number once it is captured.
  void Request(std::string folder, bool background, bool incremental,
               scheduler::Meetings::Conclude conclude);
  // Has the model saved to checkpoint_dir, and returns the number of that save, or 0 if there is to
  // be none. Several processes get a signal together, so they share one.
  uint64_t SaveForSignal();
  bool IsPending(uint64_t id) const;
  // Whether a save that is not on the interval is pending, so that the job must not end yet.
  bool has_requests() const;

 private:
  enum class Cause : uint8_t { kRequest, kInterval, kSignal, kEnd };
  struct QueuedSave {
    std::string folder;
    Cause cause;
    bool incremental = false;
    bool background = false;
    scheduler::Meetings::Conclude conclude;  // It is set while workers wait in their meeting.
    int attempts = 0;
    std::optional<fb::ConclusionT> result;
  };

  void Add(QueuedSave save);
  void AddAutomatic(Cause cause) {
    Add({config_.checkpoint_dir, cause, config_.checkpoint_incremental});
  }
  void StartNext();
  void OnEnded(uint64_t id, const Result<std::string>& folder, uint64_t reported_steps);
  // Answers the held inquiries whose save has ended. If `all`, it tells the others to ask again.
  void ReleaseHeld(bool all);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  scheduler::Scheduler& scheduler_;
  scheduler::Journal& journal_;
  std::optional<Client>& client_;

  std::map<uint64_t, QueuedSave> saves_;
  std::deque<uint64_t> queue_;  // These saves have not ended. The first is running.
  uint32_t count_ = 0;
  Chains chains_;
  bool ending_ = false;
  std::vector<std::pair<scheduler::Inquiry, uint64_t>> held_;  // Each awaits the save named.
  rpc::Timer held_timer_{endpoint_.loop()};
  rpc::Timer interval_timer_{endpoint_.loop()};
  rpc::Timer save_timer_{endpoint_.loop()};  // The running save waits on this timer.
};

}  // namespace gradwire::ps
