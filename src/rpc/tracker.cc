#include "rpc/tracker.h"

#include <algorithm>

namespace gradwire::rpc {
namespace {

// After a burst of calls the table shrinks to this size, since Expire scans every slot.
constexpr size_t kKeptSlots = 4096;

}  // namespace

std::pair<CallId, Tracker::Entry&> Tracker::Add(Period period, Done&& done) {
  if (2 * ++count_ > mask_ + 1) Grow();
  do {
    ++last_id_;
  } while (SlotOf(last_id_).id != 0);
  Entry& call = SlotOf(last_id_);
  call.id = last_id_;
  call.started = period.start;
  call.deadline = period.deadline;
  call.done.swap(done);
  stats_.pending_calls.Add();
  if (call.deadline < horizon_) near_.emplace(call.deadline, call.id);
  if (call.deadline < timer_at_) timer_.At(timer_at_ = call.deadline, [this] { Expire(); });
  return {call.id, call};
}

void Tracker::Grow() {
  std::vector<Entry> old = std::exchange(slots_, std::vector<Entry>(2 * slots_.size()));
  mask_ = slots_.size() - 1;
  for (Entry& call : old) {
    if (call.id != 0) SlotOf(call.id) = std::move(call);
  }
}

void Tracker::Complete(CallId id, Result<Message>&& result) {
  Entry* call = Find(id);
  if (call == nullptr) return;
  call->id = 0;
  --count_;
  stats_.pending_calls.Add(-1);
  if (call->deadline < horizon_) near_.erase({call->deadline, id});
  tracer_.Done(call->tag, id, call->started, result);
  Done done;
  done.swap(call->done);
  if (count_ == 0 && mask_ >= kKeptSlots) {
    slots_ = std::vector<Entry>(kKeptSlots);
    mask_ = kKeptSlots - 1;
  }
  if (done) done(std::move(result));
}

std::vector<const Tracker::Entry*> Tracker::StartedBy(Time time) const {
  std::vector<const Entry*> calls;
  for (const Entry& call : slots_) {
    if (call.id != 0 && call.started <= time) calls.push_back(&call);
  }
  std::ranges::sort(calls, {}, &Entry::id);
  return calls;
}

std::vector<CallId> Tracker::On(net::ConnectionId connection) const {
  std::vector<CallId> ids;
  for (const Entry& call : slots_) {
    if (call.id != 0 && call.connection == connection) ids.push_back(call.id);
  }
  std::ranges::sort(ids);
  return ids;
}

void Tracker::Expire() {
  const Time now = loop_.Now();
  if (now >= horizon_) {
    horizon_ = now + std::chrono::seconds(1);
    for (const Entry& call : slots_) {
      if (call.id != 0 && call.deadline < horizon_) near_.emplace(call.deadline, call.id);
    }
  }
  while (!near_.empty() && near_.begin()->first <= now) expired_(near_.begin()->second);
  timer_at_ = near_.empty() ? horizon_ : near_.begin()->first;
  if (count_ == 0) timer_at_ = kNever;
  timer_.At(timer_at_, [this] { Expire(); });
}

}  // namespace gradwire::rpc
