#include "client/attachment.h"

#include <algorithm>

#include "base/text.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// A call that has taken this long may be waiting for a partition that has moved.
constexpr Duration kSlowCall = std::chrono::milliseconds(50);

Status JobEnded(std::string_view how) {
  return Fail(Code::kFailedPrecondition, "the job has ended", how,
              "; read what it saved with open_checkpoint, or attach to the next job");
}

// Servers go on serving while a job that has failed saves its last checkpoint.
Status CheckNotEnded(const cluster::View& view) {
  if (view.summary.phase != cluster::Phase::Ended) return {};
  return JobEnded(view.Failure().ok() ? "" : StrCat(" (", view.Failure().message(), ")"));
}

}  // namespace

cluster::Question Attachment::QuestionAfter(uint64_t version) {
  return {rpc::Method::Attach, wire::Pack(fb::ItemT{.number = version}), "attach"};
}

Result<std::shared_ptr<cluster::Membership>> Attachment::MembershipIn(const fb::AttachedT& reply) {
  if (!reply.changes) return Status(Code::kInternal, "the scheduler's reply is malformed");
  auto membership = std::make_shared<cluster::Membership>();
  GW_RETURN_IF_ERROR(membership->view.Apply(*reply.changes));
  GW_RETURN_IF_ERROR(CheckNotEnded(membership->view));
  if (!membership->started()) return std::shared_ptr<cluster::Membership>();
  if (!membership->view.placements.empty()) return membership;
  return Status(Code::kFailedPrecondition, "the job has no servers, and so no tables");
}

Attachment::Attachment(rpc::Endpoint& endpoint, const Config& config, const Address& scheduler,
                       uint64_t run, std::shared_ptr<const cluster::Membership> membership)
    : endpoint_(endpoint),
      config_(config),
      run_(run),
      membership_(std::move(membership)),
      scheduler_(endpoint, scheduler, config.heartbeat_timeout),
      client_(endpoint, config, kReader, 0, membership_) {
  timer_.Every(kSlowCall, [this] { Tick(); });
}

void Attachment::Close(const Status& cause) {
  timer_.Cancel();
  client_.Close(cause);
  scheduler_.Close(cause);
}

void Attachment::Tick() {
  const Time now = endpoint_.loop().Now();
  const bool due = client_.busy_since() <= now - kSlowCall ||
                   now - asked_at_ >= cluster::HeartbeatInterval(config_.heartbeat_timeout);
  if (!due || std::exchange(asking_, true)) return;
  asked_at_ = now;
  cluster::Question question = QuestionAfter(membership_->view.summary.version);
  question.needs_scheduler = true;
  scheduler_.Ask(question, [this](const Result<Buffer>& answer) { OnAnswer(answer); });
}

void Attachment::OnAnswer(const Result<Buffer>& answer) {
  if (!timer_.pending()) return;
  if (answer.status().code() == Code::kUnavailable) return LookForServers();
  asking_ = false;
  const auto reply = answer.ok() ? wire::Unpack<fb::AttachedT>(answer->text()) : answer.status();
  const Status taken =
      reply.ok() ? TakeChanges(*reply) : JobEnded(StrCat(" (", reply.status().message(), ")"));
  if (!taken.ok()) Close(taken);
}

Status Attachment::TakeChanges(const fb::AttachedT& reply) {
  if (reply.run != run_) return JobEnded(", and another has its address");
  if (!reply.changes || !reply.changes->summary) return {};
  auto next = std::make_shared<cluster::Membership>(*membership_);
  GW_RETURN_IF_ERROR(next->view.Apply(*reply.changes));
  GW_RETURN_IF_ERROR(CheckNotEnded(next->view));
  client_.OnMembership(membership_ = std::move(next));
  return {};
}

void Attachment::LookForServers() {
  const std::vector<NodeId> servers = membership_->view.Nodes(Role::kServer);
  if (servers.empty()) return Close(JobEnded(""));
  struct Search {
    size_t left;
    bool found = false;
  };
  const auto search = std::make_shared<Search>(Search{servers.size()});
  for (const NodeId id : servers) {
    const Address inbox = cluster::InboxOf(membership_->view.Server(id.rank)).address;
    endpoint_.loop().transport().Probe(inbox, [this, search](net::Reach reach) {
      search->found |= reach != net::Reach::kRefused;
      if (--search->left > 0) return;
      asking_ = false;
      if (!search->found) Close(JobEnded(""));
    });
  }
}

}  // namespace gradwire::ps
