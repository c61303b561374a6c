#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <utility>
#include <vector>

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
  struct Entry {
    CallId id = 0;
    net::ConnectionId connection = 0;
    Time started;
    Time deadline;
    Done done;
    CallTag tag;
    bool borrows_reply = false;
  };

  // `expired` must complete the call that it is given.
  Tracker(Loop& loop, Stats& stats, Tracer& tracer, std::function<void(CallId)> expired)
      : loop_(loop), stats_(stats), tracer_(tracer), expired_(std::move(expired)), timer_(loop) {}

  // Ids grow, with gaps. A Entry stays where it is only until the next is added or completed.
  std::pair<CallId, Entry&> Add(Period period, Done&& done);
  // Null once it has completed.
  Entry* Find(CallId id) {
    Entry& call = SlotOf(id);
    return call.id == id && id != 0 ? &call : nullptr;
  }
  void Complete(CallId id, Result<Message>&& result);
  // Those that are pending, oldest first.
  std::vector<const Entry*> StartedBy(Time time) const;
  std::vector<CallId> On(net::ConnectionId connection) const;

 private:
  Entry& SlotOf(CallId id) { return slots_[id & mask_]; }
  void Grow();
  void Expire();

  Loop& loop_;
  Stats& stats_;
  Tracer& tracer_;
  const std::function<void(CallId)> expired_;
  // At most half full. An id whose slot is taken is skipped, so a look-up never searches.
  std::vector<Entry> slots_ = std::vector<Entry>(2);
  size_t mask_ = 1;
  size_t count_ = 0;
  CallId last_id_ = 0;
  // Nearly every call ends in time, so the timer is left alone when one does, and deadlines are
  // sorted only from `horizon_` down, as it comes near.
  std::set<std::pair<Time, CallId>> near_;
  Time horizon_ = Time::min();
  Timer timer_;
  Time timer_at_ = kNever;
};

}  // namespace gradwire::rpc
