#include "scheduler/scheduler.h"

#include "base/limits.h"
#include "cluster/scheduler_client.h"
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

}  // namespace

Scheduler::Scheduler(rpc::Endpoint& endpoint, const Config& config, State state,
                     cluster::MemberRecord self, cluster::MembershipListener listener)
    : endpoint_(endpoint),
      config_(config),
      self_(std::move(self)),
      listener_(std::move(listener)),
      journal_(endpoint, config, std::move(state),
               {.committed = [this] { Publish({}); },
                .broken = [this](const Status& cause) { Publish(cause); }}),
      meetings_(
          journal_, [this](NodeId id) { return liveness_.StepOf(id); }, config.lost_timeout),
      liveness_(endpoint, config, journal_,
                {.silence_changed = std::bind_front(&JobLifecycle::OnSilenceChanged, &job_),
                 .died = std::bind_front(&JobLifecycle::OnDeath, &job_)}),
      registrar_(
          endpoint, config, journal_, liveness_,
          {.admitted = [this](NodeId id) { job_.OnAdmitted(id); },
           .superseded = [this](NodeId id) { job_.OnDeath(id, "a new process has its rank"); },
           .cannot_start = [this](const Status& cause) { Abort(cause); }}) {
  fb::SummaryT& summary = view_.summary;
  ++summary.term;
  if (std::vector<fb::SaveId>& lineage = journal_.state().course.lineage; lineage.empty()) {
    lineage.emplace_back(endpoint.self().incarnation, 0);
    journal_.Change().course = true;
  }
  summary.inbox_port = self_.port;
  summary.incarnation = self_.incarnation;
  journal_.ChangeView();
  log_.Info(summary.term == 1 ? "scheduler_start" : "scheduler_recovered",
            {{"term", summary.term},
             {"workers", view_.layout.workers},
             {"servers", view_.layout.servers},
             {"replicas", view_.layout.replicas}});
  ServeAll();
  tick_timer_.Every(cluster::HeartbeatInterval(config.heartbeat_timeout) / 4, [this] { Tick(); });
}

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
  using std::bind_front;
  Serve(Method::PutMetadata, bind_front(&Directory::PutMetadata, &directory_));
  Serve(Method::GetMetadata, bind_front(&Directory::GetMetadata, &directory_));
  Serve(Method::DeleteMetadata, bind_front(&Directory::DeleteMetadata, &directory_));
  Serve(Method::RegisterRoute, bind_front(&Directory::RegisterRoute, &directory_));
  Serve(Method::LookupRoute, bind_front(&Directory::LookupRoute, &directory_));
  Serve(Method::DeleteRoute, bind_front(&Directory::DeleteRoute, &directory_));
  Serve(Method::Finish, bind_front(&JobLifecycle::OnFinish, &job_));
  Serve(Method::Leave, bind_front(&JobLifecycle::OnLeave, &job_));
  Serve<fb::CopyReportT>(Method::ReportCopy, bind_front(&JobLifecycle::OnCopyReport, &job_));
  Serve(Method::Withdraw, bind_front(&Meetings::Withdraw, &meetings_));
  Serve<fb::ResumedT>(Method::Resumed, bind_front(&Meetings::OnResumed, &meetings_));
  Serve<fb::HeartbeatT>(Method::Heartbeat, bind_front(&Liveness::OnHeartbeat, &liveness_));
  Serve<fb::ArrivalT>(Method::Collective, [this](const Inquiry& call, auto& body) {
    meetings_.Arrive(call, std::move(body));
  });
  Serve(Method::BroadcastEvent, [this](const Inquiry& call, const ItemT& item) {
    journal_.AddEvent(EventKind::kUser, call.node(), item.name, item.value);
    journal_.Answer(call, Buffer());
  });
  Serve(Method::Goodbye, [this](const Inquiry& call, const ItemT& item) {
    job_.OnDeath(call.node(), item.name.empty() ? "it stopped" : item.name);
    journal_.Reply(call, Buffer());
  });

  // These come from operators and readers, from launchers, and from nodes that may not have
  // registered.
  ServeAnyone<fb::RegistrationT>(Method::Register, bind_front(&Registrar::Register, &registrar_));
  ServeAnyone(Method::Drain, bind_front(&JobLifecycle::OnDrain, &job_));
  ServeAnyone(Method::GetStatus,
              [this](const Inquiry& call, const ItemT&) { journal_.Reply(call, DescribeJob()); });
  ServeAnyone(Method::Attach, [this](const Inquiry& call, const ItemT& item) {
    journal_.Reply(call, DescribeForReader(item.number));
  });
  ServeAnyone(Method::Abort, [this](const Inquiry& call, const ItemT& item) {
    const bool from_operator = call.node().role == Role::kScheduler;
    // A worker that was given up for dead may wake, find its calls failing, and abort. That must
    // not end a job that has gone on without the worker.
    if (!from_operator && view_.summary.phase != cluster::Phase::Starting) {
      const Status member = CheckMember(call.origin, Method::Abort);
      if (!member.ok()) return journal_.Reply(call, member);
    }
    const std::string who = from_operator ? "an operator" : call.node().ToString();
    job_.FailJob(Fail(Code::kAborted, who, " ended the job: ", item.name), call.node(), true);
    journal_.Reply(call, Buffer());
  });
  ServeAnyone<fb::TaskLossT>(Method::Watch, [this](const Inquiry& call, const fb::TaskLossT& loss) {
    if (loss.job != config_.job || loss.launch != config_.launch) {
      return journal_.Reply(call, Status(Code::kNotFound, "that scheduler is another job's"));
    }
    if (view_.summary.phase == cluster::Phase::Starting && !loss.cause.empty()) {
      const auto node = NodeId::Parse(loss.nodes.empty() ? "" : loss.nodes.front());
      job_.FailJob({Code::kAborted, loss.cause.substr(0, 8 * limits::kNameBytes)},
                   node.ok() ? *node : NodeId{}, false);
    }
    observers_.Add(call, loss);
  });
  ServeAnyone<fb::LogOrderT>(Method::OrderLogs, [this](const Inquiry& call, auto& order) {
    fb::SummaryT& summary = view_.summary;
    if (order.sample > 0) {
      summary.verbosity = order.verbosity;
      summary.log_sample = order.sample;
    }
    summary.dumps += order.dump ? 1 : 0;
    journal_.ChangeView();
    journal_.Reply(call, Buffer());
  });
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
  reply.tables = cluster::PackTables(liveness_.census().Tables());
  for (const auto& [id, member] : view_.members) {
    wire::Append(reply.heartbeats, liveness_.LastHeartbeat(id));
  }
  return wire::Pack(reply);
}

Buffer Scheduler::DescribeForReader(uint64_t version) {
  fb::AttachedT reply;
  reply.changes = std::make_unique<fb::ChangesT>(journal_.roster().ChangesFor({NodeId{}, version}));
  reply.changes->events.clear();  // They hold what the program has broadcast.
  reply.job = endpoint_.self().job;
  reply.run = journal_.state().course.lineage.front().run();
  reply.encrypt = config_.encrypt;
  return wire::Pack(reply);
}

void Scheduler::Follow(const cluster::NodeSet& members) {
  wanted_.Add(members);
  wanted_ = published_.Lacking(std::move(wanted_));
  if (!wanted_.empty()) journal_.Change();
}

void Scheduler::Halt() {
  halted_ = true;
  tick_timer_.Cancel();
  journal_.Close();
}

void Scheduler::Tick() {
  const Time now = endpoint_.loop().Now();
  const Time due = now - cluster::HeartbeatInterval(config_.heartbeat_timeout) * 3 / 4;
  liveness_.CheckSilence();
  liveness_.ReleaseHeld(due);
  directory_.ReleaseHeld(due);
  meetings_.Tick(due);
  observers_.Tick(now, due);
  job_.Tick(now);
}

void Scheduler::Publish(std::optional<Status> end) {
  if (halted_) return;
  liveness_.OnCommitted();
  observers_.Review();
  if (!end && view_.summary.phase == cluster::Phase::Ended && journal_.roster().all_quiet() &&
      observers_.empty()) {
    end = view_.Failure();
    journal_.Discard();
  }
  const fb::ChangesT changes = journal_.roster().ChangesFor(
      {NodeId{}, published_.summary.version, published_.followed, wanted_});
  if (!end && !changes.summary) return;
  if (end) Halt();
  if (changes.summary) std::ignore = published_.Apply(changes);
  published_.followed.Add(std::exchange(wanted_, {}));
  std::erase_if(published_.events,
                [this](const auto& e) { return e.version <= recovered_version_; });
  const auto membership = std::make_shared<cluster::Membership>(
      cluster::Membership{published_, self_, false, std::move(end)});
  published_.events.clear();
  listener_(membership);
}

}  // namespace gradwire::scheduler
