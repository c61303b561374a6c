// The scheduler's side of each method in schemas/control.fbs.
#include "base/limits.h"
#include "scheduler/scheduler.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

template <typename Body>
Status CheckSizes(const Body& body) {
  if constexpr (requires { body.name.size() + body.value.size(); }) {
    if (body.name.size() > 16 * limits::kNameBytes || body.value.size() > limits::kValueBytes) {
      return {Code::kInvalidArgument, "a name or a value is past its limit"};
    }
  }
  return {};
}

void SetFinished(cluster::MemberRecord& member) { member.finished = true; }

}  // namespace

template <typename Body>
void Scheduler::Serve(rpc::Method method, std::type_identity_t<Handler<Body>> handler,
                      Callers callers) {
  endpoint_.Handle(method, [this, callers, handler = std::move(handler)](
                               const rpc::Origin& origin, const rpc::Message& request) {
    const auto head = wire::Unpack<fb::CallHeadT>(request.head);
    auto body = head.ok() ? wire::Unpack<Body>(request.payload.text()) : head.status();
    if (const Status usable = body.ok() ? CheckSizes(*body) : body.status(); !usable.ok()) {
      endpoint_.Drop(usable);
      return endpoint_.Reply(origin, usable);
    }
    const Inquiry call{origin, head->call, endpoint_.loop().Now()};
    if (callers == Callers::kMembers) {
      const Status member = CheckMember(origin, request.method);
      if (!member.ok()) return journal_.Reply(call, member);
      if (journal_.Repeated(call, *head)) return;
    }
    handler(call, *body);
  });
}

template void Scheduler::Serve<fb::ItemT>(rpc::Method, Handler<fb::ItemT>, Callers);

Status Scheduler::CheckMember(const rpc::Origin& origin, rpc::Method method) const {
  const cluster::MemberRecord* member = view_.Find(origin.sender);
  if (member == nullptr || member->incarnation != origin.incarnation) {
    return Fail(Code::kAborted, "the scheduler does not know this ", origin.sender,
                ": another process has its rank, or the scheduler lost its state");
  }
  const bool parting = method == rpc::Method::Heartbeat || method == rpc::Method::Leave ||
                       method == rpc::Method::Goodbye || method == rpc::Method::ReportCopy;
  const bool left_freely = cluster::LeftFreely(*member);
  if (cluster::Present(*member) || (left_freely && parting)) return {};
  return Fail(Code::kAborted, origin.sender, " is no longer part of the job",
              left_freely ? "" : ": it was given up for dead");
}

void Scheduler::ServeAll() {
  using fb::ItemT;
  using rpc::Method;
  const auto in_directory = [this](Method method,
                                   void (Directory::*act)(const Inquiry&, const ItemT&)) {
    Serve(method,
          [this, act](const Inquiry& call, const ItemT& item) { (directory_.*act)(call, item); });
  };
  in_directory(Method::PutMetadata, &Directory::PutMetadata);
  in_directory(Method::GetMetadata, &Directory::GetMetadata);
  in_directory(Method::DeleteMetadata, &Directory::DeleteMetadata);
  in_directory(Method::RegisterRoute, &Directory::RegisterRoute);
  in_directory(Method::LookupRoute, &Directory::LookupRoute);
  in_directory(Method::DeleteRoute, &Directory::DeleteRoute);

  Serve<fb::RegistrationT>(
      Method::Register,
      [this](const Inquiry& call, auto& body) { registrar_.Register(call, body); },
      Callers::kAnyone);
  Serve<fb::HeartbeatT>(Method::Heartbeat, [this](const Inquiry& call, auto& body) {
    liveness_.OnHeartbeat(call, std::move(body));
  });
  Serve<fb::ArrivalT>(Method::Collective, [this](const Inquiry& call, auto& body) {
    meetings_.Arrive(call, std::move(body));
  });
  Serve(Method::Withdraw,
        [this](const Inquiry& call, const ItemT& item) { meetings_.Withdraw(call, item); });
  Serve<fb::ResumedT>(Method::Resumed, [this](const Inquiry& call, const fb::ResumedT& body) {
    meetings_.OnResumed(call, body);
  });
  Serve(Method::BroadcastEvent, [this](const Inquiry& call, const ItemT& item) {
    journal_.AddEvent(EventKind::kUser, call.node(), item.name, item.value);
    journal_.Answer(call, Buffer());
  });
  Serve<fb::CopyReportT>(Method::ReportCopy, [this](const Inquiry& call, auto& body) {
    placer_.OnReport(body);
    ReviewMoves(call.node());
    ReviewWaits();
    journal_.Reply(call, Buffer());
  });

  Serve(Method::Finish, [this](const Inquiry& call, const ItemT&) {
    journal_.ChangeMember(call.node(), SetFinished);
    log_.Info("node_finished", {{"peer", call.node()}});
    Review(call.node(), "finished");
    liveness_.OnFinished(call.node());
    journal_.Answer(call, Buffer());
  });
  Serve(Method::Leave, [this](const Inquiry& call, const ItemT&) {
    const NodeId id = call.node();
    if (id.role == Role::kWorker) {
      log_.Info("node_left", {{"peer", id}});
      journal_.ChangeMember(id, SetFinished);
      Remove(id, cluster::Standing::Left);
      journal_.AddEvent(EventKind::kScalingBegun, id);
      journal_.AddEvent(EventKind::kScalingDone, id);
      Review(id, "left");
    } else if (const Status drained = Drain(id); drained.code() == Code::kFailedPrecondition) {
      FailJob(Fail(Code::kAborted, id, " was told to stop, and ", drained.message()), id, true);
    }
    journal_.Answer(call, Buffer());
  });
  Serve(Method::Goodbye, [this](const Inquiry& call, const ItemT& item) {
    OnDeath(call.node(), item.name.empty() ? "it stopped" : item.name);
    journal_.Reply(call, Buffer());
  });

  Serve(
      Method::Abort,
      [this](const Inquiry& call, const ItemT& item) {
        const bool from_operator = call.node().role == Role::kScheduler;
        // A worker that wakes after it was given up finds its calls failing, and may abort. The job
        // has gone on without it.
        if (!from_operator && view_.summary.phase != cluster::Phase::Starting) {
          const Status member = CheckMember(call.origin, Method::Abort);
          if (!member.ok()) return journal_.Reply(call, member);
        }
        const std::string who = from_operator ? "an operator" : call.node().ToString();
        FailJob(Fail(Code::kAborted, who, " ended the job: ", item.name), call.node(), true);
        journal_.Reply(call, Buffer());
      },
      Callers::kAnyone);
  Serve(
      Method::GetStatus,
      [this](const Inquiry& call, const ItemT&) { journal_.Reply(call, DescribeJob()); },
      Callers::kAnyone);
  Serve<fb::TaskLossT>(
      Method::Watch,
      [this](const Inquiry& call, const fb::TaskLossT& loss) {
        if (loss.job != config_.job || loss.launch != config_.launch) {
          return journal_.Reply(call, Status(Code::kNotFound, "that scheduler is another job's"));
        }
        if (view_.summary.phase == cluster::Phase::Starting && !loss.cause.empty()) {
          const auto node = NodeId::Parse(loss.nodes.empty() ? "" : loss.nodes.front());
          FailJob({Code::kAborted, loss.cause.substr(0, 8 * limits::kNameBytes)},
                  node.ok() ? *node : NodeId{}, false);
        }
        observers_.Add(call, loss);
      },
      Callers::kAnyone);
  Serve<fb::LogOrderT>(
      Method::OrderLogs,
      [this](const Inquiry& call, const fb::LogOrderT& order) {
        fb::SummaryT& summary = view_.summary;
        if (order.sample > 0) {
          summary.verbosity = order.verbosity;
          summary.log_sample = order.sample;
        }
        summary.dumps += order.dump ? 1 : 0;
        journal_.ChangeView();
        journal_.Reply(call, Buffer());
      },
      Callers::kAnyone);
  Serve(
      Method::Drain,
      [this](const Inquiry& call, const ItemT& item) {
        const NodeId id = wire::UnpackNode(item.node);
        const cluster::MemberRecord* member = view_.Find(id);
        if (id.role == Role::kServer && member != nullptr &&
            member->standing == cluster::Standing::Left) {
          return journal_.Reply(call, Buffer());
        }
        if (view_.summary.phase > cluster::Phase::Running) {
          return journal_.Reply(call, cluster::EndCause(view_.Failure()));
        }
        if (const Status begun = Drain(id); !begun.ok()) return journal_.Reply(call, begun);
        drains_.emplace_back(call, id);
      },
      Callers::kAnyone);
}

Buffer Scheduler::DescribeJob() {
  fb::StatusReplyT reply;
  reply.view =
      std::make_unique<fb::ChangesT>(journal_.roster().ChangesFor({.adds = {.everyone = true}}));
  reply.view->events.clear();
  reply.scheduler = std::make_unique<cluster::MemberRecord>(self_);
  reply.own = std::make_unique<fb::HeartbeatT>();
  reply.own->counters = cluster::PackCounters(endpoint_.world().stats.Read());
  reply.own->waiting_for = log_.waiting_for();
  for (const auto& [id, member] : view_.members) {
    reply.heartbeats.push_back(std::make_unique<fb::HeartbeatT>(liveness_.LastHeartbeat(id)));
  }
  return wire::Pack(reply);
}

}  // namespace gradwire::scheduler
