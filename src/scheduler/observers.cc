#include "scheduler/observers.h"

#include <algorithm>

#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {

using cluster::Phase;

void Observers::Add(const Inquiry& call, const fb::TaskLossT& loss) {
  Observer& observer = observers_[call.origin.incarnation];
  if (observer.loss.nodes != loss.nodes) observer = {.since = call.received};
  observer.loss = loss;
  observer.heard = call.received;
  observer.held = call;
  // A commit leads to Review, and lets the scheduler exit if this observer was the last one.
  if (AnswerFor(observer)) journal_.Change();
}

Observers::Verdict Observers::Judge(const Observer& observer, const std::string& node) const {
  const Duration margin = 2 * cluster::HeartbeatInterval(config_.heartbeat_timeout);
  const auto judge = [&](NodeId id, const cluster::MemberRecord* member) {
    if (member == nullptr || member->hostname != observer.loss.hostname) return Verdict::kUnrelated;
    if (cluster::LeftFreely(*member)) return Verdict::kDeparted;
    if (!cluster::Present(*member) || member->generation > 1) return Verdict::kLost;
    return liveness_.LastHeard(id) > observer.since + margin ? Verdict::kUnrelated
                                                             : Verdict::kPending;
  };
  const cluster::View& view = journal_.view();
  if (const auto id = NodeId::Parse(node); id.ok()) return judge(*id, view.Find(*id));
  Verdict likeliest = Verdict::kUnrelated;
  for (const auto& [id, member] : view.members) {
    if (ToString(id.role) == node) likeliest = std::max(likeliest, judge(id, &member));
  }
  return likeliest;
}

std::optional<fb::TaskOutcome> Observers::AnswerFor(Observer& observer) const {
  const cluster::View& view = journal_.view();
  const Phase phase = view.summary.phase;
  if (phase == Phase::Saving) return std::nullopt;
  if (!view.Failure().ok()) return fb::TaskOutcome::Failed;
  if (observer.verdict == Verdict::kPending) {
    observer.verdict = Verdict::kLost;
    for (const std::string& node : observer.loss.nodes)
      observer.verdict = std::min(observer.verdict, Judge(observer, node));
  }
  const bool waits = observer.verdict == Verdict::kPending ||
                     (observer.verdict != Verdict::kUnrelated && !observer.loss.brief);
  if (phase == Phase::Running && waits) return std::nullopt;
  const bool spared = phase == Phase::Ended && observer.verdict == Verdict::kLost;
  return spared ? fb::TaskOutcome::Spared : fb::TaskOutcome::Unconcerned;
}

void Observers::Review() {
  for (auto next = observers_.begin(); next != observers_.end();) {
    Observer& observer = next->second;
    const auto answer = observer.held ? AnswerFor(observer) : std::nullopt;
    if (answer) {
      const fb::ItemT item{.number = static_cast<uint64_t>(*answer)};
      journal_.Reply(*observer.held, wire::Pack(item));
    }
    next = answer ? observers_.erase(next) : std::next(next);
  }
}

void Observers::Tick(Time now, Time due) {
  const Duration patience = 3 * cluster::HeartbeatInterval(config_.heartbeat_timeout);
  if (std::erase_if(observers_,
                    [&](const auto& entry) { return now - entry.second.heard > patience; }) > 0) {
    journal_.Change();
  }
  for (auto& [incarnation, observer] : observers_) {
    if (observer.held && observer.heard < due)
      journal_.AskAgain(*std::exchange(observer.held, {}), "the end of the job");
  }
}

}  // namespace gradwire::scheduler
