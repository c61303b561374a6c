#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/client.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// Runs the scheduler's saves, one at a time: on request, on an interval, and last of all when the
// job is ended.
class Checkpointer {
 public:
  Checkpointer(rpc::Endpoint& endpoint, const Config& config, scheduler::Scheduler& scheduler);

  void OnOutlook(const std::shared_ptr<const cluster::Outlook>& outlook);

 private:
  enum class Cause : uint8_t { kRequest, kInterval, kEnd };
  struct Order {
    std::string folder;
    Cause cause;
    int attempts = 0;
    bool captured = false;
    std::optional<Status> result;
  };

  uint64_t Add(std::string folder, Cause cause);
  void StartNext();
  void OnEnded(uint64_t id, const Result<std::string>& folder);
  // Answers the held calls that have their answer, and tells the others to ask again if `all`.
  void ReleaseHeld(bool all);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  scheduler::Scheduler& scheduler_;
  scheduler::Journal& journal_;
  std::optional<Client> client_;

  std::map<uint64_t, Order> orders_;
  std::deque<uint64_t> queue_;  // The first is running.
  uint32_t count_ = 0;
  bool ending_ = false;
  std::vector<std::pair<scheduler::Call, fb::SaveProgressT>> held_;
  rpc::Timer held_timer_;
  rpc::Timer interval_timer_;
};

}  // namespace gradwire::ps
