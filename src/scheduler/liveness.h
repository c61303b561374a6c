#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "scheduler/census.h"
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

  // These two start and end the monitoring of a node.
  void Watch(NodeId node);
  void Forget(NodeId node);
  Time LastHeard(NodeId node) const;
  fb::HeartbeatT LastHeartbeat(NodeId node) const;
  // As of the last heartbeats: a node's step, and for each blocked node the worker that it awaits.
  uint64_t StepOf(NodeId node) const;
  const std::map<NodeId, int>& blocked() const { return blocked_; }
  const Census& census() const { return census_; }

  // Holds the call until there is urgent news for the node, or its next heartbeat is due.
  void OnHeartbeat(const Inquiry& call, const fb::HeartbeatT& heartbeat);
  // Answers the held heartbeats that have urgent news, and those received before `time`.
  void ReleaseHeld(Time time);
  void OnCommitted();
  // Tells a finished node who is still running, and the servers that steps need not wait for it.
  void OnFinished(NodeId node);
  void CheckSilence();
  // Reports the node as dead if its port refuses a connection in any of `tries` attempts.
  void Probe(NodeId node, int tries = 6);

 private:
  struct Watched {
    explicit Watched(rpc::Loop& loop) : heard(loop.Now()), probe_timer(loop) {}

    Time heard;
    fb::HeartbeatT heartbeat;  // The last heartbeat's counters and waiting_for.
    Reader reader;
    std::optional<Inquiry> held;  // The heartbeat that has not been answered yet.
    Duration held_at{};           // When `held` arrived, by the wall clock.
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
  Census census_ = Census(journal_.view().layout.partitions);
  Time last_check_ = endpoint_.loop().Now();
  uint64_t released_ = 0;  // The last Journal::announced() that OnCommitted has acted on.
  uint64_t announced_to_servers_ = 0;  // Like Journal::announced(), but only for servers.
  rpc::Timer departure_timer_{endpoint_.loop()};
};

}  // namespace gradwire::scheduler
