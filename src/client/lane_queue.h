#pragma once

#include <cstdint>
#include <list>
#include <span>

#include "client/pending_call.h"
#include "rpc/endpoint.h"

namespace gradwire::ps {

// The pieces that a Client has for one lane of a server. The queue groups them into requests, and
// keeps as many unanswered as fit the connection's window. After any trouble it forgets them all,
// pauses, and has its owner queue the unanswered pieces again. The partitions recognize what they
// have already applied.
class LaneQueue {
 public:
  using Run = PieceRun;
  class Owner {
   public:
    virtual ~Owner() = default;
    // Returns the run's call, or null if the run is no longer to be sent.
    virtual const PendingCall* CallOf(const Run& run) = 0;
    virtual rpc::Message BuildRequest(std::span<const Run> runs) = 0;
    // This must call either Proceed or Retry on the lane.
    virtual void OnReply(LaneQueue& lane, std::span<const Run> runs,
                         const Result<rpc::Message>& reply) = 0;
    // Adds every piece that the lane has yet to answer, at the end of a pause.
    virtual void Refill(LaneQueue& lane) = 0;
  };

  LaneQueue(rpc::Endpoint& endpoint, rpc::Peer peer, Duration timeout, Owner& owner)
      : endpoint_(endpoint), peer_(std::move(peer)), timeout_(timeout), owner_(owner) {}

  const rpc::Peer& peer() const { return peer_; }
  bool paused() const { return paused_; }
  // The size of a request to this lane, or of its reply, if a call has enough to fill one.
  size_t request_bytes() const;
  // Does nothing during a pause. `first` is the run's first piece.
  void Add(const Run& run, const Piece& first);
  // Sends requests until the queue is empty or the window is full. While a request is under way, a
  // few more bytes wait until the end of the loop's turn, since other calls may join them.
  void Pump();
  // The requests in flight go on without the memory that this call has borrowed.
  void Reclaim(uint64_t call);
  void Proceed();
  // Starts over after a pause that grows with each failure in a row. `transport` is the status of
  // the request as a whole. The pause stays short if the server is `only_waiting` for other nodes.
  void Retry(const Status& transport, bool only_waiting);
  // Forgets the queue, the requests in flight and past failures, and refills after `pause`.
  void Reset(Duration pause);

 private:
  struct Request;
  using Requests = std::list<Request, Recycler<Request>>;
  struct Request final : rpc::Call {
    explicit Request(LaneQueue& owner) : lane(owner) {}
    void OnDone(Result<rpc::Message>&& reply) override;
    using Call::expected_;

    LaneQueue& lane;
    Requests::iterator place;
    PooledVector<Run> runs;
    size_t parts = 0;
    uint64_t weight = 0;  // Its bytes or those of its reply, whichever are more.
  };
  using Queue = PooledDeque<Run>;

  void PumpNow();
  // Returns the call of the next queued run, if that run may join the request that `first` began.
  const PendingCall* Joiner(const PendingCall& first, const Request& request);
  Queue::iterator Passer(const PendingCall& first);
  // Moves the queued run's first pieces, up to `most` bytes, into the request. Returns whether that
  // was all of the run, which has then left the queue.
  bool Take(const Queue::iterator& queued, const PendingCall& call, size_t most, Request& request);
  void Send(Request& request);

  rpc::Endpoint& endpoint_;
  const rpc::Peer peer_;
  const Duration timeout_;  // The time limit of a request while timeouts_ is 0.
  Owner& owner_;
  Queue queue_;
  size_t added_bytes_ = 0;  // The weight of what has been queued since the last PumpNow.
  Requests in_flight_;
  uint64_t in_flight_weight_ = 0;
  rpc::Timer pump_timer_{endpoint_.loop()};
  bool may_pass_ = false;
  int failures_ = 0;     // The number of retries since the last good reply.
  int timeouts_ = 0;     // The number of timeouts since all requests were last answered.
  bool paused_ = false;  // During a pause, queue_ and in_flight_ are empty.
  rpc::Timer pause_timer_{endpoint_.loop()};
};

}  // namespace gradwire::ps
