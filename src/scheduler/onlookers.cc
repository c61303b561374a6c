#include "scheduler/onlookers.h"

#include <algorithm>

#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {

using cluster::Phase;

void Onlookers::Add(const Call& call, const fb::TaskLossT& loss) {
  Onlooker& onlooker = onlookers_[call.origin.incarnation];
  if (onlooker.loss.nodes != loss.nodes) onlooker = {.since = call.received};
  onlooker.loss = loss;
  onlooker.heard = call.received;
  onlooker.held = call;
  // The commit brings a Review, and lets the scheduler end if this was the last to be told.
  if (AnswerFor(onlooker)) journal_.Change();
}

Onlookers::Verdict Onlookers::Judge(const Onlooker& onlooker, const std::string& node) const {
  const Duration margin = 2 * cluster::HeartbeatInterval(config_.heartbeat_timeout);
  const auto judge = [&](NodeId id, const cluster::MemberRecord* member) {
    if (member == nullptr || member->hostname != onlooker.loss.hostname) return Verdict::kStranger;
    if (cluster::LeftFreely(*member)) return Verdict::kDeparted;
    if (!cluster::Present(*member) || member->generation > 1) return Verdict::kLost;
    return liveness_.LastHeard(id) > onlooker.since + margin ? Verdict::kStranger
                                                             : Verdict::kPending;
  };
  const cluster::View& view = journal_.view();
  if (const auto id = NodeId::Parse(node); id.ok()) return judge(*id, view.Find(*id));
  Verdict likeliest = Verdict::kStranger;
  for (const auto& [id, member] : view.members) {
    if (ToString(id.role) == node) likeliest = std::max(likeliest, judge(id, &member));
  }
  return likeliest;
}

std::optional<fb::TaskOutcome> Onlookers::AnswerFor(Onlooker& onlooker) const {
  const cluster::View& view = journal_.view();
  const Phase phase = view.summary.phase;
  if (phase == Phase::Saving) return std::nullopt;
  if (!view.Failure().ok()) return fb::TaskOutcome::Failed;
  if (onlooker.verdict == Verdict::kPending) {
    onlooker.verdict = Verdict::kLost;
    for (const std::string& node : onlooker.loss.nodes)
      onlooker.verdict = std::min(onlooker.verdict, Judge(onlooker, node));
  }
  const bool waits = onlooker.verdict == Verdict::kPending ||
                     (onlooker.verdict != Verdict::kStranger && !onlooker.loss.brief);
  if (phase == Phase::Running && waits) return std::nullopt;
  const bool spared = phase == Phase::Ended && onlooker.verdict == Verdict::kLost;
  return spared ? fb::TaskOutcome::Spared : fb::TaskOutcome::Unconcerned;
}

void Onlookers::Review() {
  for (auto next = onlookers_.begin(); next != onlookers_.end();) {
    Onlooker& onlooker = next->second;
    const auto answer = onlooker.held ? AnswerFor(onlooker) : std::nullopt;
    if (answer) {
      fb::ItemT item;
      item.number = static_cast<int>(*answer);
      journal_.Reply(*onlooker.held, wire::Pack(item));
    }
    next = answer ? onlookers_.erase(next) : std::next(next);
  }
}

void Onlookers::Tick(Time now, Time due) {
  const Duration patience = 3 * cluster::HeartbeatInterval(config_.heartbeat_timeout);
  if (std::erase_if(onlookers_,
                    [&](const auto& entry) { return now - entry.second.heard > patience; }) > 0) {
    journal_.Change();
  }
  for (auto& [incarnation, onlooker] : onlookers_) {
    if (onlooker.held && onlooker.heard < due)
      journal_.AskAgain(*std::exchange(onlooker.held, {}), "the end of the job");
  }
}

}  // namespace gradwire::scheduler
