#include "messaging/lookups.h"

#include "wire/codec.h"

namespace gradwire::internal {

cluster::Question AboutRoute(rpc::Method method, std::string_view actor, Duration timeout,
                             std::string_view address, bool replace) {
  fb::ItemT item;
  item.name = actor;
  item.value = wire::ToBytes(address);
  item.replace = replace;
  return {method, wire::Pack(item), "route", item.name, timeout};
}

bool Lookups::FullFor(const std::string& actor) const {
  const fb::RouteFoundT* route = Cached(actor);
  return route == nullptr ? route_bytes_ >= limit_
                          : peer_bytes_ >= limit_ && !Ready(PeersAt(*route));
}

const fb::RouteFoundT* Lookups::Cached(const std::string& actor) const {
  const auto found = routes_.find(actor);
  return found == routes_.end() ? nullptr : &found->second;
}

// Returns whom this node must know of to find the node that listens at the route's address.
cluster::NodeSet Lookups::PeersAt(const fb::RouteFoundT& route) const {
  if (!route.at_owner && !job_.FindPeer(route.address).ok()) return {.everyone = true};
  return {.nodes = {wire::UnpackNode(route.owner)}};
}

Status Lookups::Start(const OperationPtr& operation, Lookup lookup) {
  if (lookup.actor) GW_RETURN_IF_ERROR(CheckName("an actor id", *lookup.actor));
  GW_RETURN_IF_ERROR(job_.CheckRunning());
  const fb::RouteFoundT* route = lookup.actor ? Cached(*lookup.actor) : nullptr;
  if (lookup.actor && route == nullptr) {
    HoldForRoute(operation, std::move(lookup));
    return {};
  }
  std::string address = route != nullptr ? route->address : "";
  if (route != nullptr) lookup.peers = PeersAt(*route);
  if (lookup.route_only || Ready(lookup.peers)) return lookup.start(address);
  HoldForPeers(operation, std::move(lookup), std::move(address));
  return {};
}

void Lookups::HoldForRoute(const OperationPtr& operation, Lookup lookup) {
  const std::string actor = *lookup.actor;
  const auto [start, deadline] = lookup.period;
  const Duration timeout = deadline == kNever ? Duration::max() : deadline - start;
  route_bytes_ += lookup.bytes + kQuestionBytes;
  for_route_[{actor, operation->number}] = {operation, std::move(lookup)};
  operation->cancel =
      job_.meetings().ask()(AboutRoute(rpc::Method::LookupRoute, actor, timeout),
                            std::bind_front(&Lookups::OnRoute, this, actor, operation->number));
}

// A route lets every call for its actor go on. An error ends only the call that asked.
void Lookups::OnRoute(const std::string& actor, uint64_t number, const Result<Buffer>& answer) {
  const auto route = answer.ok() ? wire::Unpack<fb::RouteFoundT>(answer->text()) : answer.status();
  if (route.ok()) routes_[actor] = *route;
  const std::pair last(actor, route.ok() ? UINT64_MAX : number);
  auto next = for_route_.lower_bound({actor, route.ok() ? 0 : number});
  while (next != for_route_.end() && next->first <= last) {
    const auto entry = for_route_.extract(next++);
    Held& held = entry.mapped();
    route_bytes_ -= held.lookup.bytes + kQuestionBytes;
    Status begun;
    if (!route.ok()) {
      begun = {route.status().code(), std::string(route.status().message())};
    } else if (const auto withdraw = std::exchange(held.operation->cancel, {})) {
      withdraw({Code::kCancelled, "another look-up has found the route"});
      begun = Start(held.operation, std::move(held.lookup));
    }
    if (!begun.ok()) job_.operations().Settle(held.operation, begun);
  }
}

void Lookups::HoldForPeers(const OperationPtr& operation, Lookup lookup, std::string address) {
  job_.Follow(lookup.peers);
  held_.Add(lookup.peers);
  lookup.bytes += 512 + 64 * lookup.peers.nodes.size();
  peer_bytes_ += lookup.bytes;
  Held& held = for_peers_.emplace_back(
      Held{operation, std::move(lookup), std::move(address), std::make_unique<rpc::Timer>(loop_)});
  operation->cancel = [this, &held](const Status&) {
    held.timer->Cancel();
    held.lookup.start = nullptr;
    if (!std::exchange(review_due_, true)) loop_.Defer([this] { Review(); });
  };
  held.timer->At(held.lookup.period.deadline, [this, &held, began = loop_.Now()] {
    const cluster::NodeSet& peers = held.lookup.peers;
    const std::string whom = peers.everyone ? "the workers" : Join(peers.nodes);
    const Duration waited = loop_.Now() - began;
    job_.operations().context().log.GaveUp("scheduler", whom, "scheduler", waited);
    job_.operations().Abort(
        held.operation, Fail(Code::kDeadlineExceeded, whom,
                             ": the scheduler gave no address within ", FormatDuration(waited)));
  });
}

void Lookups::Review() {
  const uint64_t version = job_.view().summary.routes_version;
  if (std::exchange(routes_version_, version) != version) routes_.clear();
  review_due_ = false;
  held_ = {};
  const Status running = job_.CheckRunning();
  for (auto next = for_peers_.begin(); next != for_peers_.end();) {
    const Lookup& lookup = next->lookup;
    Status begun = running;
    if (running.ok() && !Ready(lookup.peers) && (lookup.start || lookup.forfeit)) {
      held_.Add(next++->lookup.peers);
      continue;
    }
    if (running.ok() && lookup.start) {
      next->operation->cancel = nullptr;
      begun = lookup.start(next->address);
    } else if (running.ok() && lookup.forfeit) {
      lookup.forfeit();
    }
    if (!begun.ok()) job_.operations().Settle(next->operation, begun);
    peer_bytes_ -= lookup.bytes;
    next = for_peers_.erase(next);
  }
}

}  // namespace gradwire::internal
