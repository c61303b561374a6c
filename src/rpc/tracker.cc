#include "rpc/tracker.h"

#include <algorithm>

namespace gradwire::rpc {

CallId Tracker::Add(Call&& call) {
  const Time deadline = call.deadline;
  calls_.emplace_hint(calls_.end(), ++last_id_, std::move(call));
  stats_.pending_calls.Add();
  if (deadline < horizon_) near_.emplace(deadline, last_id_);
  if (deadline < timer_at_) timer_.At(timer_at_ = deadline, [this] { Expire(); });
  return last_id_;
}

Tracker::Call* Tracker::Find(CallId id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : &found->second;
}

void Tracker::Complete(CallId id, Result<Message> result) {
  const auto entry = calls_.extract(id);
  if (entry.empty()) return;
  stats_.pending_calls.Add(-1);
  if (entry.mapped().deadline < horizon_) near_.erase({entry.mapped().deadline, id});
  tracer_.Done(entry.mapped().tag, id, entry.mapped().started, result);
  if (entry.mapped().done) entry.mapped().done(std::move(result));
}

std::vector<CallId> Tracker::On(transport::ConnectionId connection) const {
  std::vector<CallId> ids;
  for (const auto& [id, call] : calls_) {
    if (call.connection == connection) ids.push_back(id);
  }
  return ids;
}

void Tracker::Expire() {
  const Time now = loop_.Now();
  if (now >= horizon_) {
    horizon_ = now + std::chrono::seconds(1);
    for (const auto& [id, call] : calls_) {
      if (call.deadline < horizon_) near_.emplace(call.deadline, id);
    }
  }
  while (!near_.empty() && near_.begin()->first <= now) expired_(near_.begin()->second);
  timer_at_ = near_.empty() ? horizon_ : near_.begin()->first;
  if (calls_.empty()) timer_at_ = kNever;
  timer_.At(timer_at_, [this] { Expire(); });
}

}  // namespace gradwire::rpc
