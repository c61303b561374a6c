#pragma once

#include <vector>

#include "rpc/call.h"

namespace gradwire::rpc {

// Matches request ids to the pending calls of one endpoint.
class Tracker {
 public:
  // Gives the call its id. Ids increase, with gaps.
  void Add(Call& call) {
    if (2 * ++count_ > slots_.size()) Resize(2 * slots_.size());
    do {
      ++last_id_;
    } while (SlotOf(last_id_) != nullptr);
    call.id_ = last_id_;
    SlotOf(last_id_) = &call;
  }
  void Remove(const Call& call) {
    SlotOf(call.id_) = nullptr;
    if (--count_ == 0 && slots_.size() > kKeptSlots) Resize(kKeptSlots);
  }
  // Returns null if the call has completed.
  Call* Find(CallId id) {
    Call* call = SlotOf(id);
    return call != nullptr && call->id_ == id ? call : nullptr;
  }
  // These two return pending calls, oldest first.
  std::vector<const Call*> StartedBy(Time time) const;
  std::vector<CallId> On(net::ConnectionId connection) const;

 private:
  // After a burst of calls the table shrinks to this size, since some look-ups scan every slot.
  static constexpr size_t kKeptSlots = 4096;

  Call*& SlotOf(CallId id) { return slots_[id & (slots_.size() - 1)]; }
  void Resize(size_t slots);

  // The size is a power of two, and at least 2 * count_. Add skips an id whose slot is taken, so
  // Find never searches.
  std::vector<Call*> slots_ = std::vector<Call*>(2);
  size_t count_ = 0;
  CallId last_id_ = 0;
};

}  // namespace gradwire::rpc
