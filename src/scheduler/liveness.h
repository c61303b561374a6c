#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Answers heartbeats, and tells which nodes are silent and which are dead.
class Liveness {
 public:
  struct Listeners {
    std::function<void(NodeId, bool silent)> silence_changed;
    std::function<void(NodeId, const std::string& cause)> died;
  };

  Liveness(rpc::Endpoint& endpoint, const Config& config, Journal& journal, Listeners listeners);

  // Starts or ends the watch over a node.
  void Watch(NodeId node);
  void Forget(NodeId node);
  // No watched node is still expected to send a heartbeat.
  bool all_quiet() const;
  Time LastHeard(NodeId node) const;
  fb::HeartbeatT LastHeartbeat(NodeId node) const;

  // Holds the call until the view changes or the next heartbeat is due.
  void OnHeartbeat(const Call& call, fb::HeartbeatT heartbeat);
  // Answers the heartbeats that have news, and those received before `time`.
  void ReleaseHeld(Time time);
  void CheckSilence();
  // Finds out whether the node's port refuses connections.
  void Probe(NodeId node, int tries = 6);

 private:
  struct Watched {
    explicit Watched(rpc::Loop& loop) : heard(loop.Now()), probe_timer(loop) {}

    Time heard;
    fb::HeartbeatT heartbeat;
    std::optional<Call> held;
    Duration held_at{};  // By the wall clock.
    rpc::Timer probe_timer;
  };

  void Release(Watched& watched);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Journal& journal_;
  const Listeners listeners_;
  std::map<NodeId, Watched> watched_;
  Time last_check_;
};

}  // namespace gradwire::scheduler
