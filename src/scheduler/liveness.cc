#include "scheduler/liveness.h"

#include <algorithm>
#include <vector>

#include "base/limits.h"
#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

cluster::NodeSet UnpackNodeSet(const std::vector<uint32_t>& nodes, bool everyone) {
  if (everyone || nodes.size() > cluster::kMostFollowed) return {.everyone = true};
  cluster::NodeSet set;
  for (const uint32_t node : nodes) set.nodes.insert(wire::UnpackNode(node));
  return set;
}

}  // namespace

Liveness::Liveness(rpc::Endpoint& endpoint, const Config& config, Journal& journal,
                   Listeners listeners)
    : endpoint_(endpoint), config_(config), journal_(journal), listeners_(std::move(listeners)) {
  for (const auto& [id, member] : journal_.view().members) {
    if (!cluster::Present(member)) continue;
    Watch(id);
    Probe(id);  // The node may have died while no scheduler was running.
  }
  endpoint_.OnCallerLost([this](uint64_t incarnation) {
    const std::optional<NodeId> id = journal_.roster().WithIncarnation(incarnation);
    if (id && watched_.contains(*id)) Probe(*id);
  });
}

void Liveness::Watch(NodeId node) {
  watched_.erase(node);
  census_.OnReport(node, {});
  watched_.try_emplace(node, endpoint_.loop());
}

void Liveness::Forget(NodeId node) {
  blocked_.erase(node);
  census_.OnReport(node, {});
  const auto entry = watched_.extract(node);
  if (!entry.empty()) Release(entry.mapped());
}

Time Liveness::LastHeard(NodeId node) const {
  return watched_.contains(node) ? watched_.at(node).heard : Time::min();
}

fb::HeartbeatT Liveness::LastHeartbeat(NodeId node) const {
  return watched_.contains(node) ? watched_.at(node).heartbeat : fb::HeartbeatT();
}

uint64_t Liveness::StepOf(NodeId node) const {
  const auto found = watched_.find(node);
  if (found == watched_.end() || found->second.heartbeat.counters.empty()) return 0;
  return cluster::UnpackCounters(found->second.heartbeat.counters).step;
}

void Liveness::OnHeartbeat(const Inquiry& call, const fb::HeartbeatT& heartbeat) {
  // A node that has left is not watched, but still needs the reply that tells it so.
  Watched unwatched(endpoint_.loop());
  const auto found = watched_.find(call.node());
  Watched& watched = found != watched_.end() ? found->second : unwatched;
  watched.heard = call.received;
  watched.reader = {call.node(), heartbeat.version,
                    UnpackNodeSet(heartbeat.follows, heartbeat.follows_all),
                    UnpackNodeSet(heartbeat.adds, heartbeat.adds_all)};
  watched.heartbeat.counters = cluster::PackCounters(cluster::UnpackCounters(heartbeat.counters));
  watched.heartbeat.waiting_for = heartbeat.waiting_for.substr(0, 2 * limits::kNameBytes);
  blocked_.erase(call.node());
  if (found != watched_.end() && heartbeat.blocked_by >= 0)
    blocked_[call.node()] = heartbeat.blocked_by;
  if (found != watched_.end() && heartbeat.has_tables)
    census_.OnReport(call.node(), cluster::UnpackTables(heartbeat.tables));
  watched.held = call;
  watched.held_at = endpoint_.world().clock.Wall();
  if (HasNews(watched.reader)) Release(watched);
  if (found != watched_.end() && journal_.view().members.at(call.node()).silent) {
    listeners_.silence_changed(call.node(), false);
  }
}

bool Liveness::HasNews(const Reader& reader) const {
  return reader.version < journal_.announced() || !reader.adds.empty() ||
         (reader.node.role == Role::kServer && reader.version < announced_to_servers_);
}

void Liveness::ReleaseHeld(Time time) {
  for (auto& [id, watched] : watched_) {
    if (watched.held && (HasNews(watched.reader) || watched.held->received < time))
      Release(watched);
  }
}

void Liveness::OnCommitted() {
  if (std::exchange(released_, journal_.announced()) != journal_.announced())
    ReleaseHeld(Time::min());
}

void Liveness::OnFinished(NodeId node) {
  if (watched_.contains(node)) Release(watched_.at(node));
  if (node.role != Role::kWorker || departure_timer_.pending()) return;
  // Workers tend to finish together. After a short delay, one reply to each server covers them all.
  departure_timer_.After(cluster::HeartbeatInterval(config_.heartbeat_timeout) / 50, [this] {
    announced_to_servers_ = journal_.view().summary.version;
    for (auto& [id, watched] : watched_) {
      if (id.role != Role::kServer) break;
      if (HasNews(watched.reader)) Release(watched);
    }
  });
}

void Liveness::Release(Watched& watched) {
  if (!watched.held) return;
  fb::HeartbeatReplyT reply;
  reply.changes = std::make_unique<fb::ChangesT>(journal_.roster().ChangesFor(watched.reader));
  reply.received_at = watched.held_at.count();
  reply.answered_at = endpoint_.world().clock.Wall().count();
  journal_.Reply(*std::exchange(watched.held, {}), wire::Pack(reply));
}

void Liveness::CheckSilence() {
  const Time now = endpoint_.loop().Now();
  // The clock discounts only stalls of the whole process. If this loop alone was blocked, as by a
  // slow disk, it could not take heartbeats, so that time does not count as silence either.
  const Duration gap = now - std::exchange(last_check_, now);
  const bool stalled = gap > cluster::HeartbeatInterval(config_.heartbeat_timeout);
  std::vector<std::pair<NodeId, Duration>> overdue;
  for (auto& [id, watched] : watched_) {
    if (stalled) watched.heard = std::min(now, watched.heard + gap);
    if (now - watched.heard >= config_.heartbeat_timeout)
      overdue.emplace_back(id, now - watched.heard);
  }
  for (const auto& [id, silence] : overdue) {
    if (!watched_.contains(id)) continue;
    if (!journal_.view().members.at(id).silent) {
      Probe(id);
      listeners_.silence_changed(id, true);
    } else if (silence - config_.heartbeat_timeout >= config_.lost_timeout) {
      listeners_.died(id, "it has been silent for " + FormatDuration(silence));
    }
  }
}

// A dying process closes its sockets one by one, so a port that still accepts is tried again.
void Liveness::Probe(NodeId node, int tries) {
  const cluster::MemberRecord& member = journal_.view().members.at(node);
  endpoint_.loop().transport().Probe(
      cluster::InboxOf(member).address,
      [this, node, tries, incarnation = member.incarnation](net::Reach reach) {
        const auto found = watched_.find(node);
        if (found == watched_.end() ||
            journal_.view().members.at(node).incarnation != incarnation) {
          return;
        }
        if (reach == net::Reach::kRefused) return listeners_.died(node, "its process is gone");
        if (tries <= 1) return;
        found->second.probe_timer.After(std::chrono::milliseconds(1280 >> tries),
                                        [this, node, tries] { Probe(node, tries - 1); });
      });
}

}  // namespace gradwire::scheduler
