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
  Time LastHeard(NodeId node) const;
  fb::HeartbeatT LastHeartbeat(NodeId node) const;
  // As of the last heartbeats: a node's step, and the worker whose step each is blocked on.
  uint64_t StepOf(NodeId node) const;
  const std::map<NodeId, int>& blocked() const { return blocked_; }

  // Holds the call until there is news that cannot wait, or the next heartbeat is due.
  void OnHeartbeat(const Inquiry& call, fb::HeartbeatT heartbeat);
  // Answers the heartbeats that have such news, and those received before `time`.
  void ReleaseHeld(Time time);
  void OnCommitted();
  // Tells the node whom it now waits for, and the servers that steps need not wait for it.
  void OnFinished(NodeId node);
  void CheckSilence();
  // Finds out whether the node's port refuses connections.
  void Probe(NodeId node, int tries = 6);

 private:
  struct Watched {
    explicit Watched(rpc::Loop& loop) : heard(loop.Now()), probe_timer(loop) {}

    Time heard;
    fb::HeartbeatT heartbeat;  // Only what an operator sees.
    Reader reader;
    std::optional<Inquiry> held;
    Duration held_at{};  // By the wall clock.
    rpc::Timer probe_timer;
  };

  bool HasNews(const Reader& reader) const;
  void Release(Watched& watched);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Journal& journal_;
  const Listeners listeners_;
  std::map<NodeId, Watched> watched_;
  std::map<NodeId, int> blocked_;
  Time last_check_;
  uint64_t released_ = 0;  // The last announcement that held heartbeats were released for.
  uint64_t announced_to_servers_ = 0;
  rpc::Timer departure_timer_;
};

}  // namespace gradwire::scheduler
