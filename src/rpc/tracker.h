#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/recycler.h"
#include "base/world.h"
#include "rpc/loop.h"
#include "rpc/message.h"
#include "rpc/tracer.h"

namespace gradwire::rpc {

using Done = std::function<void(Result<Message>&&)>;

// Matches request ids to callbacks. A reply, a timeout, a cancellation, a lost peer and shutdown
// all leave through Complete, so each call completes once and anything later is ignored.
class Tracker {
 public:
  struct Call {
    transport::ConnectionId connection;
    Time started;
    Time deadline;
    Done done;
    CallTag tag;
  };

  using Calls = std::map<CallId, Call, std::less<>, Recycler<std::pair<const CallId, Call>>>;

  // `expired` must complete the call that it is given.
  Tracker(Loop& loop, Stats& stats, Tracer& tracer, std::function<void(CallId)> expired)
      : loop_(loop), stats_(stats), tracer_(tracer), expired_(std::move(expired)), timer_(loop) {}

  CallId Add(Call&& call);
  // Null once it has completed.
  Call* Find(CallId id);
  void Complete(CallId id, Result<Message> result);
  // The pending calls on a connection, oldest first.
  std::vector<CallId> On(transport::ConnectionId connection) const;
  const Calls& calls() const { return calls_; }

 private:
  void Expire();

  Loop& loop_;
  Stats& stats_;
  Tracer& tracer_;
  const std::function<void(CallId)> expired_;
  Calls calls_;
  CallId last_id_ = 0;
  // Nearly every call ends in time, so the timer is left alone when one does, and deadlines are
  // sorted only from `horizon_` down, as it comes near.
  std::set<std::pair<Time, CallId>> near_;
  Time horizon_ = Time::min();
  Timer timer_;
  Time timer_at_ = kNever;
};

}  // namespace gradwire::rpc
