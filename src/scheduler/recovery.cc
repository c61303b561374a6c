#include "scheduler/recovery.h"

#include <algorithm>
#include <utility>

#include "scheduler/journal.h"
#include "wire/codec.h"

namespace gradwire::scheduler {

Recovery::Recovery(rpc::Endpoint& endpoint, const Config& config, State stored, Decided decided)
    : endpoint_(endpoint),
      config_(config),
      stored_(std::move(stored)),
      decided_(std::move(decided)) {
  if (stored_.view.summary.term == 0) {
    Decide(std::move(stored_));
    return;
  }
  for (const auto& [id, member] : stored_.view.members) {
    if (cluster::Present(member)) known_.insert(member.incarnation);
  }
  if (known_.empty()) {
    StartAfresh();
    return;
  }
  endpoint_.world().log.Info("state_found",
                             {{"folder", config_.recovery_path}, {"nodes", known_.size()}});
  endpoint_.SetGate([this](const rpc::Origin& origin, const rpc::Message& request) {
    return OnRequest(origin, request);
  });
  deadline_.After(config_.start_timeout, [this] {
    Decide(Fail(Code::kDeadlineExceeded, "the job did not start within ",
                FormatDuration(config_.start_timeout), ": ", Describe(),
                "; start every node of the new job"));
  });
}

Status Recovery::OnRequest(const rpc::Origin& origin, const rpc::Message& request) {
  if (decided_ && known_.contains(origin.incarnation)) {
    Decide(std::move(stored_));
  } else if (decided_ && request.method == rpc::Method::Register &&
             CountNewcomer(origin.incarnation, request.payload)) {
    const bool complete =
        Arrived(Role::kWorker) == config_.workers && Arrived(Role::kServer) == config_.servers;
    if (complete || stored_.view.summary.phase == cluster::Phase::Ended) StartAfresh();
  }
  return open_ ? Status() : Status(Code::kUnavailable, Describe());
}

bool Recovery::CountNewcomer(uint64_t incarnation, const Buffer& registration) {
  const auto body = wire::Unpack<fb::RegistrationT>(registration.text());
  if (!body.ok() || !body->member) return false;
  const NodeId id = wire::UnpackNode(body->member->node);
  if (id.role == Role::kScheduler) return false;
  if (!body->any_rank && id.rank >= Configured(id.role)) return false;
  Newcomers& newcomers = newcomers_[id.role];
  if (!body->any_rank) {
    newcomers.ranks.insert(id.rank);
  } else if (Arrived(id.role) < Configured(id.role)) {
    newcomers.unranked.insert(incarnation);
  }
  return true;
}

int Recovery::Configured(Role role) const {
  return role == Role::kServer ? config_.servers : config_.workers;
}

int Recovery::Arrived(Role role) const {
  const size_t count = newcomers_.at(role).ranks.size() + newcomers_.at(role).unranked.size();
  return std::min(static_cast<int>(count), Configured(role));
}

std::string Recovery::Describe() const {
  return StrCat("no node of the job stored in recovery_path ", Quote(config_.recovery_path),
                " has called, and a new job has only ", Arrived(Role::kWorker), " of ",
                config_.workers, " workers and ", Arrived(Role::kServer), " of ", config_.servers,
                " servers");
}

// The stored file needs no removal: the scheduler's first write replaces it before any answer.
void Recovery::StartAfresh() {
  endpoint_.world().log.Info("state_discarded", {{"folder", config_.recovery_path}});
  Decide(Journal::NewState(config_, stored_.job));
}

void Recovery::Decide(Result<State> outcome) {
  deadline_.Cancel();
  stored_ = {};
  known_.clear();
  open_ = outcome.ok();
  std::exchange(decided_, {})(std::move(outcome));
}

}  // namespace gradwire::scheduler
