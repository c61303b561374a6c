#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "client/pending_call.h"
#include "rpc/endpoint.h"
#include "rpc/window.h"

namespace gradwire::ps {

// The pieces that a Client has for one lane of a server. The queue groups them into requests, and
// sends as many as its window allows. After any trouble it forgets them all, pauses, and has its
// owner queue the unanswered pieces again. The partitions recognize what they have already applied.
class LaneQueue {
 public:
  // The pieces [begin, end) of one call.
  struct Run {
    uint64_t call;
    size_t begin;
    size_t end;
  };
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual rpc::Message BuildRequest(const Run& run) = 0;
    // This must call either Proceed or Retry on the lane.
    virtual void OnReply(LaneQueue& lane, const Run& run, const Result<rpc::Message>& reply) = 0;
    // Adds every piece that the lane has yet to answer, at the end of a pause.
    virtual void Refill(LaneQueue& lane) = 0;
  };

  LaneQueue(rpc::Endpoint& endpoint, rpc::Peer peer, Duration timeout, const PendingCalls& calls,
            Owner& owner)
      : endpoint_(endpoint),
        peer_(std::move(peer)),
        timeout_(timeout),
        calls_(calls),
        owner_(owner) {}

  const rpc::Peer& peer() const { return peer_; }
  // Does nothing during a pause. A piece whose call has completed by its turn is not sent.
  void Add(uint64_t call, size_t piece);
  // Sends requests until the queue is empty or the window is full.
  void Pump();
  void Proceed();
  // Starts over after a pause that grows with each failure in a row. `transport` is the status of
  // the request as a whole. The pause stays short if the server is `only_waiting` for other nodes.
  void Retry(const Status& transport, bool only_waiting);
  // Forgets the queue, the requests in flight and past failures, and refills after `pause`.
  void Reset(Duration pause);

 private:
  struct InFlight {
    Run run;
    uint64_t weight;
    rpc::ScopedCall call;
  };

  std::deque<Run>::iterator NextRun();
  void Send(const Run& run, uint64_t weight);

  rpc::Endpoint& endpoint_;
  const rpc::Peer peer_;
  const Duration timeout_;  // The time limit of a request while timeouts_ is 0.
  const PendingCalls& calls_;
  Owner& owner_;
  std::deque<Run> queue_;
  std::map<uint64_t, InFlight> in_flight_;  // The key counts the requests, up to last_request_.
  uint64_t last_request_ = 0;
  rpc::Window window_;  // It counts expected replies too, so that there is always room for them.
  bool may_pass_ = false;
  int failures_ = 0;     // The number of retries since the last good reply.
  int timeouts_ = 0;     // The number of timeouts since all requests were last answered.
  bool paused_ = false;  // During a pause, queue_ and in_flight_ are empty.
  rpc::Timer pause_timer_{endpoint_.loop()};
};

}  // namespace gradwire::ps
