#include "scheduler/liveness.h"

#include <algorithm>
#include <vector>

#include "base/limits.h"
#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {

Liveness::Liveness(rpc::Endpoint& endpoint, const Config& config, Journal& journal,
                   Listeners listeners)
    : endpoint_(endpoint),
      config_(config),
      journal_(journal),
      listeners_(std::move(listeners)),
      last_check_(endpoint.loop().Now()) {
  for (const auto& [id, member] : journal_.view().members) {
    if (!cluster::Present(member)) continue;
    Watch(id);
    Probe(id);  // It may have died while no scheduler ran.
  }
  endpoint_.OnCallerLost([this](uint64_t incarnation) {
    for (const auto& [id, watched] : watched_) {
      if (journal_.view().members.at(id).incarnation == incarnation) return Probe(id);
    }
  });
}

void Liveness::Watch(NodeId node) {
  watched_.erase(node);
  watched_.try_emplace(node, endpoint_.loop());
}

void Liveness::Forget(NodeId node) {
  const auto entry = watched_.extract(node);
  if (!entry.empty()) Release(entry.mapped());
}

bool Liveness::all_quiet() const {
  return std::ranges::all_of(watched_, [this](const auto& entry) {
    return journal_.view().members.at(entry.first).silent;
  });
}

Time Liveness::LastHeard(NodeId node) const {
  return watched_.contains(node) ? watched_.at(node).heard : Time::min();
}

fb::HeartbeatT Liveness::LastHeartbeat(NodeId node) const {
  return watched_.contains(node) ? watched_.at(node).heartbeat : fb::HeartbeatT();
}

void Liveness::OnHeartbeat(const Call& call, fb::HeartbeatT heartbeat) {
  // One that has left hears so from the view.
  Watched unwatched(endpoint_.loop());
  const auto found = watched_.find(call.node());
  Watched& watched = found != watched_.end() ? found->second : unwatched;
  watched.heard = call.received;
  watched.heartbeat = std::move(heartbeat);
  watched.heartbeat.counters.resize(sizeof(Counters) / sizeof(uint64_t));
  watched.heartbeat.waiting_for.resize(
      std::min(watched.heartbeat.waiting_for.size(), 2 * limits::kNameBytes));
  watched.held = call;
  watched.held_at = endpoint_.world().clock.Wall();
  if (watched.heartbeat.version < journal_.view().summary.version) Release(watched);
  if (found != watched_.end() && journal_.view().members.at(call.node()).silent) {
    listeners_.silence_changed(call.node(), false);
  }
}

void Liveness::ReleaseHeld(Time time) {
  for (auto& [id, watched] : watched_) {
    const bool news = watched.heartbeat.version < journal_.view().summary.version;
    if (watched.held && (news || watched.held->received < time)) Release(watched);
  }
}

void Liveness::Release(Watched& watched) {
  if (!watched.held) return;
  fb::HeartbeatReplyT reply;
  reply.changes = std::make_unique<fb::ChangesT>(journal_.view().Since(watched.heartbeat.version));
  reply.received_at = watched.held_at.count();
  reply.answered_at = endpoint_.world().clock.Wall().count();
  journal_.Reply(*std::exchange(watched.held, {}), wire::Pack(reply));
}

void Liveness::CheckSilence() {
  const Time now = endpoint_.loop().Now();
  // Time in which the scheduler itself did not run, or could not answer, counts against nobody.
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
      [this, node, tries, incarnation = member.incarnation](transport::Reach reach) {
        const auto found = watched_.find(node);
        if (found == watched_.end() ||
            journal_.view().members.at(node).incarnation != incarnation) {
          return;
        }
        if (reach == transport::Reach::kRefused) {
          return listeners_.died(node, "its process is gone");
        }
        if (tries <= 1) return;
        found->second.probe_timer.After(std::chrono::milliseconds(1280 >> tries),
                                        [this, node, tries] { Probe(node, tries - 1); });
      });
}

}  // namespace gradwire::scheduler
