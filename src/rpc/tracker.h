#pragma once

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
    CallId id = 0;  // 0 marks a free slot.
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

  // Ids increase, with gaps. An Entry may move whenever a call is added or completed.
  std::pair<CallId, Entry&> Add(Period period, Done&& done);
  // Returns null if the call has completed.
  Entry* Find(CallId id) {
    Entry& call = SlotOf(id);
    return call.id == id && id != 0 ? &call : nullptr;
  }
  void Complete(CallId id, Result<Message>&& result);
  // These two return pending calls, oldest first.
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
  // The table is at most half full. Add skips an id whose slot is taken, so Find never searches.
  std::vector<Entry> slots_ = std::vector<Entry>(2);
  size_t mask_ = 1;  // slots_.size() - 1. The size is a power of two.
  size_t count_ = 0;
  CallId last_id_ = 0;
  // Nearly every call ends in time, so completing one leaves the timer alone. near_ holds only the
  // deadlines before horizon_, which Expire moves to a second ahead whenever it has passed.
  std::set<std::pair<Time, CallId>> near_;
  Time horizon_ = Time::min();
  Timer timer_;
  Time timer_at_ = kNever;
};

}  // namespace gradwire::rpc
