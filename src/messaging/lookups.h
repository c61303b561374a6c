#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>

#include "calls/job_link.h"

namespace gradwire::internal {

cluster::Question AboutRoute(rpc::Method method, std::string_view actor, Duration timeout,
                             std::string_view address = {}, bool replace = false);

// A call that cannot start until the scheduler has said where its receivers are.
struct Lookup {
  cluster::NodeSet peers;
  rpc::Period period;
  size_t bytes = 0;  // The memory that `start` holds.
  // Starts the call. It is given the actor's address, if any. An error settles the operation.
  std::function<Status(const std::string& address)> start;
  // If the call fails while held, this runs in its place and uses up its number in the exchange.
  Task forfeit;
  // If this is set, the actor's route is found first, and the node there becomes `peers`.
  std::optional<std::string> actor;
  bool route_only = false;  // The call needs the actor's address, but not the node there.
};

// Holds calls until their addresses are known, and caches routes. Calls for one peer or one actor
// start in the order that they came, and hold up no others until `queue_bytes` are held. The main
// loop owns it.
class Lookups {
 public:
  explicit Lookups(JobLink& job) : job_(job), loop_(job.operations().thread().loop) {}

  // Returns whether a call to these peers may start at once.
  bool Ready(NodeId peer) const { return job_.view().Knows(peer) && !held_.Has(peer); }
  bool Ready(const cluster::NodeSet& peers) const {
    return job_.view().Knows(peers) && !held_.Overlaps(peers);
  }
  // Returns whether a call to `peers`, or to `actor`, would be held while too much is held already.
  bool Full(const auto& peers) const { return peer_bytes_ >= limit_ && !Ready(peers); }
  bool FullFor(const std::string& actor) const;
  // Returns null unless the route is cached.
  const fb::RouteFoundT* Cached(const std::string& actor) const;
  void Forget(const std::string& actor) { routes_.erase(actor); }

  // Starts the call inside this method if nothing has to be looked up, and otherwise holds it.
  Status Start(const OperationPtr& operation, Lookup lookup);
  // Starts or fails the calls that need wait no longer. Call it when the membership has changed.
  void Review();

 private:
  // A pending question takes about this much memory on the node and on the scheduler.
  static constexpr size_t kQuestionBytes = 4096;

  struct Held {
    OperationPtr operation;
    Lookup lookup;
    std::string address;
    std::unique_ptr<rpc::Timer> timer;  // It runs while the call waits for its peers.
  };

  cluster::NodeSet PeersAt(const fb::RouteFoundT& route) const;
  void HoldForRoute(const OperationPtr& operation, Lookup lookup);
  void HoldForPeers(const OperationPtr& operation, Lookup lookup, std::string address);
  void OnRoute(const std::string& actor, uint64_t number, const Result<Buffer>& answer);

  JobLink& job_;
  rpc::Loop& loop_;
  const uint64_t limit_ = job_.config().queue_bytes;
  std::map<std::string, fb::RouteFoundT> routes_;
  uint64_t routes_version_ = 0;  // The version of the scheduler's routes that routes_ is valid for.
  // The calls that wait for a route, by actor and number, and those that wait for peers, in order.
  std::map<std::pair<std::string, uint64_t>, Held> for_route_;
  std::list<Held> for_peers_;
  // Each kind has its own count, so that an actor who never comes cannot block calls to peers.
  uint64_t route_bytes_ = 0;
  uint64_t peer_bytes_ = 0;
  cluster::NodeSet held_;  // The peers of all calls in for_peers_.
  bool review_due_ = false;
};

}  // namespace gradwire::internal
