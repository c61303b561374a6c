#include "cluster/scheduler_client.h"

#include "schemas/control_generated.h"
#include "wire/codec.h"

namespace gradwire::cluster {
namespace {

constexpr Duration kRetryPause = std::chrono::milliseconds(100);
// A single refusal proves nothing, since a handshake also fails if the scheduler dies during it.
constexpr int kRefusalsForWrongSecret = 3;

}  // namespace

SchedulerClient::Pending::Pending(rpc::Endpoint& endpoint, const Question& asked)
    : question(asked),
      wait(endpoint.world().log, question.what, question.name, endpoint.loop().Now()),
      deadline(endpoint.loop()),
      retry(endpoint.loop()) {
  if (question.method == rpc::Method::Register) wait.ExpectSlowStart(question.timeout);
}

SchedulerClient::SchedulerClient(rpc::Endpoint& endpoint, Address scheduler,
                                 Duration heartbeat_timeout)
    : endpoint_(endpoint),
      scheduler_{"scheduler", std::move(scheduler)},
      heartbeat_timeout_(heartbeat_timeout) {}

uint64_t SchedulerClient::Ask(const Question& question, Answered answered) {
  const uint64_t id = ++last_id_;
  Pending& pending = pending_.try_emplace(id, endpoint_, question).first->second;
  pending.answered = std::move(answered);
  if (!closed_.ok()) {
    pending.retry.After({}, [this, id] { Complete(id, closed_); });
    return id;
  }
  // This text stands until the scheduler has held the call for a while and names the absent nodes.
  pending.waits_for = question.method == rpc::Method::Collective
                          ? "the other nodes"
                          : "the scheduler at " + scheduler_.address.ToString();
  ArmDeadline(id);
  CheckSchedulerThere(id);
  Attempt(id);
  return id;
}

void SchedulerClient::ArmDeadline(uint64_t id) {
  Pending& pending = pending_.at(id);
  pending.deadline.After(pending.question.timeout, [this, id, &pending] {
    const Question& asked = pending.question;
    // An operator, whose job id is 0, is shown the error, so there is no need to log it.
    if (endpoint_.self().job != 0) {
      endpoint_.world().log.GaveUp(asked.what, asked.name, pending.waits_for, asked.timeout);
    }
    Cancel(id, {Code::kDeadlineExceeded,
                StrCat(asked.what, asked.name.empty() ? "" : " " + Quote(asked.name),
                       ": gave up after ", FormatDuration(asked.timeout), " of waiting for ",
                       pending.waits_for),
                Outcome::kUnknown});
  });
}

void SchedulerClient::Cancel(uint64_t id, const Status& cause) {
  const auto found = pending_.find(id);
  if (found == pending_.end()) return;
  if (found->second.question.method == rpc::Method::Collective) {
    const fb::ItemT withdrawn{.number = id};
    Ask({rpc::Method::Withdraw, wire::Pack(withdrawn), "withdraw"}, [](const Result<Buffer>&) {});
  }
  Complete(id, cause);
}

void SchedulerClient::Close(const Status& cause) {
  if (closed_.ok()) closed_ = cause;
  for (const uint64_t last = last_id_; !pending_.empty() && pending_.begin()->first <= last;) {
    Complete(pending_.begin()->first, closed_);
  }
}

rpc::Head SchedulerClient::Head(uint64_t id) const {
  fb::CallHeadT head{.call = id};
  auto next = pending_.begin();
  while (next != pending_.end() && head.open.size() < kListedCalls)
    head.open.push_back(next++->first);
  head.watermark = next == pending_.end() ? last_id_ + 1 : next->first;
  return rpc::Head(wire::Pack(head).text());
}

void SchedulerClient::Attempt(uint64_t id) {
  Pending& pending = pending_.at(id);
  pending.attempt = {endpoint_,
                     scheduler_,
                     {pending.question.method, Head(id), pending.question.body},
                     heartbeat_timeout_ / 2,
                     [this, id](Result<rpc::Message> reply) { OnAttempt(id, std::move(reply)); }};
}

void SchedulerClient::CheckSchedulerThere(uint64_t id) {
  if (!pending_.at(id).question.needs_scheduler) return;
  endpoint_.loop().transport().Probe(scheduler_.address, [this, id](net::Reach reach) {
    if (reach == net::Reach::kRefused) Cancel(id, {Code::kUnavailable, "there is no scheduler"});
  });
}

void SchedulerClient::OnAttempt(uint64_t id, Result<rpc::Message> reply) {
  Pending& pending = pending_.at(id);
  const Code code = reply.status().code();
  const bool ask_again = reply.ok() && !reply->head.empty();
  ever_answered_ |= reply.ok();
  if (reply.ok() && !ask_again) return Complete(id, std::move(reply->payload));
  if (ask_again) {
    pending.waits_for = std::string_view(reply->head);
    // Such a question waits for the job to end, so a long wait is normal and is not logged.
    if (!pending.question.needs_scheduler) pending.wait.StillWaitingFor(pending.waits_for);
    if (pending.question.patient) ArmDeadline(id);
    return Attempt(id);
  }

  const std::string where = "the scheduler at " + scheduler_.address.ToString();
  if (code == Code::kPermissionDenied) {
    if (!ever_answered_ && ++refused_handshakes_ >= kRefusalsForWrongSecret) {
      return Complete(id,
                      Fail(code, where, " refused the handshake: the job's secret differs from ",
                           "this node's, or only one of them has one; give every node the same ",
                           "GRADWIRE_SECRET_FILE. Without that, only the job's own user can join"));
    }
  } else if (code != Code::kUnavailable && code != Code::kDeadlineExceeded) {
    return Complete(id, Status(code, std::string(reply.status().message())));
  }
  if (code != Code::kPermissionDenied) refused_handshakes_ = 0;
  pending.waits_for = StrCat(where, " (", reply.status().message(), ")");
  pending.wait.StillWaitingFor("scheduler", std::chrono::seconds(5));
  pending.retry.After(kRetryPause, [this, id] {
    CheckSchedulerThere(id);
    Attempt(id);
  });
  // A new connection also looks the scheduler's name up again.
  if (code == Code::kDeadlineExceeded) endpoint_.DisconnectSilent(scheduler_);
}

void SchedulerClient::Complete(uint64_t id, Result<Buffer> result) {
  const Answered answered = std::move(pending_.at(id).answered);
  pending_.erase(id);
  answered(std::move(result));
}

}  // namespace gradwire::cluster
