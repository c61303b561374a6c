#include "node/life_cycle.h"

#include <unistd.h>

#include "base/limits.h"
#include "base/process.h"
#include "system/binding.h"
#include "wire/codec.h"

namespace gradwire::internal {

Status LifeCycle::RegisterOptimizer(std::string name, UpdateRuleFactory factory) {
  Status too_late(Code::kFailedPrecondition, "register optimizers before Start");
  if (launch_begun_) return too_late;  // Start may hold the lock for minutes.
  const MutexLock lock(start_mutex_);
  if (launched_) return too_late;
  GW_RETURN_IF_ERROR(CheckName("an optimizer's name", name));
  if (!factory) return {Code::kInvalidArgument, "an optimizer needs a factory"};
  if (optimizers_.contains(name))
    return Fail(Code::kAlreadyExists, "there is an optimizer called ", Quote(name));
  optimizers_.emplace(std::move(name), std::move(factory));
  return {};
}

Status LifeCycle::Launch() {
  GW_RETURN_IF_ERROR(operations_.CheckMayBlock());
  launch_begun_ = true;
  const MutexLock lock(start_mutex_);
  if (launched_) return *launched_;
  launched_ = hosted_ != nullptr ? hosted_->Launch() : Status();
  if (launched_->ok()) launched_ = role_.Prepare();
  if (launched_->ok()) launched_ = Listen();
  if (!launched_->ok()) role_.Quit(*launched_);
  return *launched_;
}

// Under Kubernetes a name can take half a minute to appear.
Result<std::optional<net::SocketAddress>> LifeCycle::ResolveScheduler(const Address& address) {
  const Config& config = context_.config;
  const Time began = context_.clock.Now();
  LongWait wait(context_.log, "start", "", began);
  wait.ExpectSlowStart(config.start_timeout);
  while (true) {
    const auto resolved = net::Resolve(address);
    if (resolved.ok()) return std::optional(*resolved);
    if (config.role == Role::kScheduler) return std::optional<net::SocketAddress>();
    if (context_.clock.Now() - began >= config.start_timeout) {
      return Fail(Code::kDeadlineExceeded, "the job did not start within ",
                  FormatDuration(config.start_timeout), ": ", resolved.status().message());
    }
    wait.StillWaitingFor(StrCat("the scheduler's name, ", address.host), std::chrono::seconds(5));
    const Status paused = operations_.Await([this] { return job_.ended(); },
                                            context_.clock.Now() + std::chrono::milliseconds(250));
    if (paused.code() != Code::kDeadlineExceeded)
      return Status(Code::kCancelled, "the start was cancelled");
  }
}

Status LifeCycle::Listen() {
  const Config& config = context_.config;
  const Address scheduler = *Address::Parse(config.scheduler);
  const bool uses_tcp = !context_.network->options().in_process;
  Binding binding{scheduler.host, scheduler.host};
  if (uses_tcp) {
    GW_ASSIGN(const auto resolved, ResolveScheduler(scheduler));
    if (resolved) context_.fork.DropInChild(*resolved);
    GW_ASSIGN(binding, ChooseBinding(config, resolved));
  }

  cluster::MemberRecord self;
  self.incarnation = context_.identity.incarnation;
  self.hostname = net::Hostname();
  self.pid = ::getpid();
  self.host = binding.advertise_host;
  const Address inbox{binding.bind_host, static_cast<uint16_t>(config.port)};
  GW_ASSIGN(self.port, operations_.thread().Listen(inbox, self.incarnation));
  GW_RETURN_IF_ERROR(role_.Listen(binding.bind_host, optimizers_, self));
  if (uses_tcp) {
    context_.fork.DropInChild(self.port);
    for (const uint16_t port : self.lane_ports) context_.fork.DropInChild(port);
    if (config.role == Role::kScheduler) context_.fork.DropInChild(scheduler.port);
  }
  context_.log.Info("node_start", {{"host", self.hostname},
                                   {"pid", self.pid},
                                   {"pid_namespace", PidNamespace()},
                                   {"bind", Address{binding.bind_host, self.port}.ToString()},
                                   {"scheduler", config.scheduler},
                                   {"unix_us", Microseconds(context_.clock.Wall())}});
  return role_.Begin(binding.bind_host, self);
}

Status LifeCycle::Start(const std::weak_ptr<void>& owner) {
  GW_RETURN_IF_ERROR(Launch());
  const MutexLock lock(start_mutex_);
  if (started_) return *started_;
  const Status waited = operations_.Await([this] {
    const cluster::Phase phase = job_.view().summary.phase;
    return job_.ended() || phase == cluster::Phase::Running || phase == cluster::Phase::Saving;
  });
  // A short job may be over before a thread that waited for its start has run.
  started_ = role_.CompleteStart(waited.ok() ? job_.Latest()->end.value_or(Status()) : waited);
  if (!started_->ok()) {
    role_.Quit(*started_);
    return *started_;
  }
  operations_.Run([&] {
    // A worker with tables has begun to repeat its meetings in Training::Rejoin.
    const bool has_tables =
        context_.config.role == Role::kWorker && !job_.view().placements.empty();
    if (job_.membership()->self.late && !has_tables) job_.meetings().BeginRepeating();
    job_.SetReady();
    messenger_.Open(owner);
  });
  return {};
}

Status LifeCycle::AwaitEnd(Time deadline) {
  LongWait wait(context_.log, "finish", "", context_.clock.Now());
  while (true) {
    const Time pause = std::min(deadline, context_.clock.Now() + std::chrono::seconds(1));
    Status waited = operations_.Await([this] { return job_.ended(); }, pause);
    const auto membership = job_.Latest();
    if (membership->end) return *membership->end;
    if (waited.code() != Code::kDeadlineExceeded) return waited;

    const std::string& unfinished = membership->view.summary.waits_for;
    const std::string whom = unfinished.empty() ? "scheduler" : unfinished;
    if (pause == deadline)
      return Fail(Code::kDeadlineExceeded, "finish: gave up waiting for ", whom);
    // For the other roles this wait is the job itself.
    if (context_.config.role == Role::kWorker) wait.StillWaitingFor(whom);
  }
}

Buffer LifeCycle::Farewell() const {
  return wire::Pack(fb::ItemT{.number = context_.stats.turns.value()});
}

Status LifeCycle::Finish(std::optional<Duration> timeout) {
  GW_RETURN_IF_ERROR(operations_.CheckMayBlock());
  GW_RETURN_IF_ERROR(operations_.Run(
      [this] { return job_.state() == NodeState::kStarting ? job_.CheckRunning() : Status(); }));
  const Time deadline = Later(context_.clock.Now(), timeout.value_or(Duration::max()));
  GW_RETURN_IF_ERROR(training_.End(deadline));
  if (context_.config.role != Role::kScheduler &&
      operations_.Run([this] { return job_.CheckRunning(); }).ok())
    role_.Ask({rpc::Method::Finish, Farewell(), "finish"}, [](const auto&) {});
  const Status outcome = AwaitEnd(deadline);
  if (hosted_ != nullptr && operations_.Run([this] { return job_.ended(); }))
    std::ignore = hosted_->AwaitEnd(deadline);
  return OrLostWrite(outcome);
}

Status LifeCycle::OrLostWrite(const Status& outcome) {
  GW_RETURN_IF_ERROR(outcome);
  return operations_.Run(
      [this] { return operations_.lost_writes().Take(LostWrites::Among::kAll); });
}

Status LifeCycle::Leave() {
  GW_RETURN_IF_ERROR(operations_.CheckMayBlock());
  if (context_.config.role == Role::kScheduler) {
    scheduler()->Withdraw();
  } else if (!job_.Latest()->started()) {
    Stop();
  } else {
    GW_RETURN_IF_ERROR(training_.End(kNever));
    context_.stats.leaving.Set(1);
    role_.Ask({rpc::Method::Leave, Farewell(), "leave"}, [](const auto&) {});
  }
  return OrLostWrite(AwaitEnd(kNever));
}

void LifeCycle::Abort(std::string_view reason) {
  if (!context_.fork.in_child()) role_.Abort(std::string(reason.substr(0, 8 * limits::kNameBytes)));
}

void LifeCycle::StopOwnNode() {
  if (context_.fork.in_child()) return;
  LoopThread& main = operations_.thread();
  const Status cause(Code::kCancelled, "it was stopped before the job had finished");
  // The calls fail before the job hears of the stop. Otherwise a call could report the going of a
  // peer, which the stop has caused.
  main.driver.Run([&] {
    if (job_.ended()) return;
    training_.Close(cause);
    main.endpoint.FailCalls(cause);
  });
  role_.Quit(cause);
  if (!main.driver.InCallback()) main.driver.Await([this] { return job_.ended(); }, kNever);
}

void LifeCycle::Stop() {
  StopOwnNode();
  if (hosted_ == nullptr || !operations_.CheckMayBlock().ok()) return;
  // A failure that this node's going has caused must still reach the other nodes.
  scheduler()->AwaitLastSave();
  hosted_->Stop();
}

void LifeCycle::LogSignal(std::string_view name, bool handled) {
  if (hosted_ != nullptr) hosted_->LogSignal(name, handled);
  if (operations_.Run([this] { return job_.ended(); })) return;
  context_.log.Info("signal", {{"name", name}, {"handled", handled ? "true" : "false"}});
}

SchedulerRole* LifeCycle::scheduler() const {
  return hosted_ != nullptr ? hosted_->scheduler() : dynamic_cast<SchedulerRole*>(&role_);
}

}  // namespace gradwire::internal
