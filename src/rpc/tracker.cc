#include "rpc/tracker.h"

#include <algorithm>
#include <utility>

namespace gradwire::rpc {

void Tracker::Resize(size_t slots) {
  for (Call* call : std::exchange(slots_, std::vector<Call*>(slots))) {
    if (call != nullptr) SlotOf(call->id_) = call;
  }
}

std::vector<const Call*> Tracker::StartedBy(Time time) const {
  std::vector<const Call*> calls;
  for (const Call* call : slots_) {
    if (call != nullptr && call->started_ <= time) calls.push_back(call);
  }
  std::ranges::sort(calls, {}, &Call::id);
  return calls;
}

std::vector<CallId> Tracker::On(net::ConnectionId connection) const {
  std::vector<CallId> ids;
  for (const Call* call : slots_) {
    if (call != nullptr && call->connection_ == connection) ids.push_back(call->id_);
  }
  std::ranges::sort(ids);
  return ids;
}

}  // namespace gradwire::rpc
