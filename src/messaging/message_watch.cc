#include "messaging/message_watch.h"

#include <set>

namespace gradwire::internal {

MessageWatch::MessageWatch(rpc::Endpoint& endpoint) : endpoint_(endpoint), timer_(endpoint.loop()) {
  timer_.Every(std::chrono::seconds(1), [this] {
    CheckSent();
    CheckHeld();
  });
}

// The oldest message to each of a few peers says enough.
void MessageWatch::CheckSent() {
  constexpr size_t kMostPeers = 8;
  const Time old = endpoint_.loop().Now() - LongWait::kLong;
  std::map<rpc::CallId, LongWait> earlier = std::exchange(sent_waits_, {});
  std::set<NodeId> peers;
  for (const rpc::Call* call : endpoint_.tracker().StartedBy(old)) {
    if (peers.size() == kMostPeers) break;
    const rpc::CallTag& tag = call->tag();
    const bool users = tag.method == rpc::Method::Message || tag.method == rpc::Method::Exchange;
    if (!users || !peers.insert(tag.peer).second) continue;
    sent_waits_.insert(earlier.extract(call->id()));
    sent_waits_
        .try_emplace(call->id(), endpoint_.world().log, "request", tag.handler.data(),
                     call->started(), tag.trace)
        .first->second.StillWaitingFor(tag.peer.ToString());
  }
}

void MessageWatch::CheckHeld() {
  const Time now = endpoint_.loop().Now();
  for (Held* held = ends_.earlier; held != &ends_ && held->noticed == kNever;
       held = held->earlier) {
    held->noticed = now;
  }
  const Held& oldest = *ends_.later;
  if (&oldest == &ends_) return held_wait_.reset();
  const rpc::Origin& origin = *oldest.origin;
  const std::pair key(origin.incarnation, origin.call);
  if (std::exchange(oldest_held_, key) != key || !held_wait_) {
    held_wait_.emplace(endpoint_.world().log, "handler", *oldest.handler, oldest.noticed,
                       origin.trace);
  }
  held_wait_->StillWaitingFor("its answer to " + origin.sender.ToString());
}

}  // namespace gradwire::internal
