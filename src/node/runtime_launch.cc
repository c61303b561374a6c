// The part of a Runtime that makes its loops, binds their ports, and runs its role's services.
#include <unistd.h>

#include <deque>

#include "base/limits.h"
#include "base/process.h"
#include "checkpoint/folder.h"
#include "cluster/member.h"
#include "coordinator/coordinator.h"
#include "node/binding.h"
#include "node/log_keeper.h"
#include "node/runtime.h"
#include "scheduler/recovery.h"
#include "scheduler/scheduler.h"
#include "server/lane.h"
#include "settings/placement.h"
#include "settings/settings.h"
#include "wire/codec.h"

namespace gradwire::internal {

struct Services {
  // The control loop's.
  std::optional<LogKeeper> log_keeper;
  std::optional<cluster::Member> member;
  std::optional<scheduler::Recovery> recovery;
  std::optional<scheduler::Scheduler> scheduler;
  std::optional<ps::Coordinator> coordinator;
  std::shared_ptr<const cluster::Membership> latest = std::make_shared<cluster::Membership>();
  // The main loop's. A scheduler's control loop writes its state, and cannot say that it hangs.
  std::optional<rpc::Timer> disk_timer;
  // Each is its own loop's.
  std::deque<std::optional<ps::Lane>> lanes;
};

namespace {

// The port of an in-process scheduler is only a name.
const char* const kInProcessScheduler = "local:1";

std::string FirstName(const Config& config) {
  if (config.rank || config.role == Role::kScheduler)
    return NodeId{config.role, config.rank.value_or(0)}.ToString();
  return StrCat(ToString(config.role), "@", net::Hostname(), "-", ::getpid(), "-",
                net::RandomId() % 10000);
}

}  // namespace

Result<std::unique_ptr<Node>> Runtime::NewNode(Config config,
                                               std::shared_ptr<net::Network> network) {
  const bool shared = network != nullptr;
  if (shared && network->options().in_process) config.scheduler = kInProcessScheduler;
  GW_RETURN_IF_ERROR(config.Validate());
  GW_RETURN_IF_ERROR(ResolveFolders(config));
  if (config.scheduler.empty()) {
    return Status(Code::kInvalidArgument,
                  "no scheduler is set: start this program with `gradwire run` or `gradwire exec`, "
                  "set GRADWIRE_SCHEDULER, or use a LocalCluster");
  }
  const auto address = Address::Parse(config.scheduler);
  GW_RETURN_IF_ERROR(address);
  if (!shared) {
    auto own = NewNetwork(config);
    GW_RETURN_IF_ERROR(own);
    network = *own;
  }
  const auto runtime = std::make_shared<Runtime>(config, std::move(network), shared);
  runtime->scheduler_address_ = *address;
  GW_RETURN_IF_ERROR(runtime->CreateLoops(runtime));
  return std::unique_ptr<Node>(new Node(runtime));
}

Runtime::Runtime(const Config& config, std::shared_ptr<net::Network> network, bool shared)
    : context(config, FirstName(config), std::move(network)),
      shares_process(shared && config.share_memory),
      own_id(context.identity.id),
      num_workers(config.workers),
      num_servers(config.servers),
      services_(std::make_shared<Services>()),
      membership_(services_->latest) {}

// The messenger has a timer on the main loop.
Runtime::~Runtime() { messenger.reset(); }

Status Runtime::CreateLoops(const std::shared_ptr<Runtime>& self) {
  const Config& config = context.config;
  if (config.hosts_scheduler && config.role != Role::kScheduler) {
    auto node = NewNode(SchedulerOf(config));
    GW_RETURN_IF_ERROR(node);
    hosted_scheduler_ = std::move(*node);
  }

  const int lanes = config.role == Role::kServer ? LaneCount(config) : 0;
  GW_RETURN_IF_ERROR(
      CheckDescriptorLimit(config, config.role == Role::kServer ? lanes : config.servers));
  std::vector<std::unique_ptr<LoopThread>> stations;
  std::vector<const rpc::Tracer*> tracers;
  for (int i = 0; i < 2 + lanes; ++i) {
    auto station = LoopThread::Create(context);
    GW_RETURN_IF_ERROR(station);
    tracers.push_back(&(*station)->endpoint.tracer());
    stations.push_back(std::move(*station));
  }
  main_ = std::move(stations[0]);
  control_ = std::move(stations[1]);
  lanes_.assign(std::make_move_iterator(stations.begin() + 2),
                std::make_move_iterator(stations.end()));
  services_->lanes.resize(lanes);
  control_->driver.Run([&] { services_->log_keeper.emplace(control_->endpoint, tracers); });
  Run([&] {
    operations.emplace(context, main_->driver);
    messenger.emplace(context, *main_, self);
    // Data that nobody receives is dropped when its sender goes.
    exchange.emplace(*main_, *operations, [this](NodeId sender) {
      if (!membership_->view.Follows(sender)) Follow({.nodes = {sender}});
    });
    lookups.emplace(*this, main_->loop);
    if (config.role != Role::kScheduler) return;
    services_->disk_timer.emplace(main_->loop).Every(Vitals::kCheckInterval, [this] {
      context.disk_watch.Check();
    });
  });
  return {};
}

Status Runtime::RegisterOptimizer(std::string name, UpdateRuleFactory factory) {
  const std::unique_lock lock(start_mutex_, std::try_to_lock);
  if (!lock || launched_) return {Code::kFailedPrecondition, "register optimizers before Start"};
  GW_RETURN_IF_ERROR(CheckName("an optimizer's name", name));
  if (!factory) return {Code::kInvalidArgument, "an optimizer needs a factory"};
  if (optimizers_.contains(name))
    return Fail(Code::kAlreadyExists, "there is an optimizer called ", Quote(name));
  optimizers_.emplace(std::move(name), std::move(factory));
  return {};
}

Status Runtime::Launch() {
  GW_RETURN_IF_ERROR(operations->CheckMayBlock());
  const std::lock_guard lock(start_mutex_);
  if (launched_) return *launched_;
  launched_ = hosted_scheduler_ != nullptr ? Of(*hosted_scheduler_).Launch() : Status();
  if (launched_->ok()) launched_ = CheckCheckpointDir();
  if (launched_->ok()) launched_ = Listen();
  if (!launched_->ok()) control_->driver.Run([this] { QuitControl(*launched_); });
  return *launched_;
}

// Otherwise the first save would find out, which may be the only one.
Status Runtime::CheckCheckpointDir() {
  const Config& config = context.config;
  if (config.checkpoint_dir.empty() || config.role == Role::kWorker) return {};
  const auto work = context.disk_watch.Begin(config.checkpoint_dir);
  const auto mark =
      checkpoint::LeaveMark(*context.disk, config.checkpoint_dir, context.identity.incarnation);
  if (!mark.ok()) {
    return Fail(mark.status().code(), "checkpoint_dir is unusable: ", mark.status().message(),
                "; give a folder that the scheduler and every server can write to");
  }
  if (config.role == Role::kScheduler) return context.disk->Remove(*mark);
  mark_ = *mark;
  return {};
}

// Under Kubernetes a name can take half a minute to appear.
Result<std::optional<net::SocketAddress>> Runtime::ResolveScheduler() {
  const Time began = context.clock.Now();
  LongWait wait(context.log, "start", "", began);
  wait.ExpectSlowStart(context.config.start_timeout);
  while (true) {
    const auto resolved = net::Resolve(scheduler_address_);
    if (resolved.ok()) return std::optional(*resolved);
    if (context.config.role == Role::kScheduler) return std::optional<net::SocketAddress>();
    if (context.clock.Now() - began >= context.config.start_timeout) {
      return Fail(Code::kDeadlineExceeded, "the job did not start within ",
                  FormatDuration(context.config.start_timeout), ": ", resolved.status().message());
    }
    wait.StillWaitingFor(StrCat("the scheduler's name, ", scheduler_address_.host),
                         std::chrono::seconds(5));
    const Status paused = operations->Await([this] { return membership_->end.has_value(); },
                                            context.clock.Now() + std::chrono::milliseconds(250));
    if (paused.code() != Code::kDeadlineExceeded)
      return Status(Code::kCancelled, "the start was cancelled");
  }
}

Status Runtime::Listen() {
  const Config& config = context.config;
  Result<Binding> binding = Binding{scheduler_address_.host, scheduler_address_.host};
  if (!context.network->options().in_process) {
    const auto scheduler = ResolveScheduler();
    if (scheduler.ok() && *scheduler) context.fork.DropInChild(**scheduler);
    binding = scheduler.ok() ? ChooseBinding(config, *scheduler) : scheduler.status();
  }
  GW_RETURN_IF_ERROR(binding);
  if (config.port + lanes_.size() > 65535) {
    return Fail(Code::kInvalidArgument, "port ", config.port, " leaves no room for ", lanes_.size(),
                " lanes");
  }

  cluster::MemberRecord self;
  self.incarnation = context.identity.incarnation;
  self.hostname = net::Hostname();
  self.pid = ::getpid();
  self.host = binding->advertise_host;
  const auto inbox =
      main_->Listen({binding->bind_host, static_cast<uint16_t>(config.port)}, self.incarnation);
  GW_RETURN_IF_ERROR(inbox);
  self.port = *inbox;

  for (size_t index = 0; index < lanes_.size(); ++index) {
    LoopThread& lane = *lanes_[index];
    const auto report = [this](const fb::CopyReportT& copy) {
      control_->loop.Post([this, body = wire::Pack(copy)] {
        scheduler_client()->Ask({rpc::Method::ReportCopy, body, "report"},
                                [](const Result<Buffer>&) {});
      });
    };
    const auto fail = [this](const Status& cause) {
      control_->loop.Post([this, cause] { QuitControl(cause); });
    };
    lane.driver.Run([&] {
      services_->lanes[index].emplace(
          ps::LaneContext{lane.endpoint, config, {optimizers_}, {}, report, fail},
          static_cast<int>(index));
    });
    const auto wanted = static_cast<uint16_t>(config.port == 0 ? 0 : config.port + 1 + index);
    const auto port = lane.Listen({binding->bind_host, wanted}, self.incarnation);
    GW_RETURN_IF_ERROR(port);
    self.lane_ports.push_back(*port);
  }
  if (!context.network->options().in_process) {
    context.fork.DropInChild(self.port);
    for (const uint16_t port : self.lane_ports) context.fork.DropInChild(port);
    if (config.role == Role::kScheduler) context.fork.DropInChild(scheduler_address_.port);
  }
  context.log.Info("node_start", {{"host", self.hostname},
                                  {"pid", self.pid},
                                  {"pid_namespace", PidNamespace()},
                                  {"bind", Address{binding->bind_host, self.port}.ToString()},
                                  {"scheduler", config.scheduler},
                                  {"unix_us", Microseconds(context.clock.Wall())}});
  return control_->driver.Run([&] { return StartControl(binding->bind_host, self); });
}

Status Runtime::StartControl(const std::string& bind_host, cluster::MemberRecord self) {
  if (services_->latest->end) return cluster::EndCause(*services_->latest->end);
  const Config& config = context.config;
  rpc::Endpoint& endpoint = control_->endpoint;
  const auto distribute = [this](const auto& membership) { Distribute(membership); };
  if (config.role != Role::kScheduler) {
    services_->member.emplace(endpoint, config, scheduler_address_, std::move(self), distribute,
                              mark_);
    return {};
  }
  // The port comes first: a second scheduler must not touch the state of one that is running.
  GW_RETURN_IF_ERROR(
      control_->loop.transport().Listen({bind_host, scheduler_address_.port}, net::kControl));
  auto stored = scheduler::Journal::Load(*context.disk, config, context.identity.job);
  GW_RETURN_IF_ERROR(stored);
  self.host = scheduler_address_.host;
  const auto begin = [this, &endpoint, &config, self, distribute](Result<scheduler::State> found) {
    if (services_->latest->end) return;
    if (!found.ok()) return QuitControl(found.status());
    services_->scheduler.emplace(endpoint, config, std::move(*found), self, distribute);
    services_->coordinator.emplace(endpoint, config, *services_->scheduler);
  };
  services_->recovery.emplace(endpoint, config, std::move(*stored), begin);
  return {};
}

void Runtime::Distribute(const std::shared_ptr<const cluster::Membership>& membership) {
  if (services_->latest->end) return;
  services_->latest = membership;
  services_->log_keeper->OnMembership(*membership);
  if (services_->coordinator) services_->coordinator->OnMembership(membership);
  for (size_t index = 0; index < lanes_.size(); ++index) {
    lanes_[index]->loop.Post([this, index, membership] {
      std::optional<ps::Lane>& lane = services_->lanes[index];
      if (!membership->end) return lane->OnMembership(membership);
      lane.reset();
      lanes_[index]->endpoint.Shutdown(cluster::EndCause(*membership->end));
    });
  }
  if (!membership->end) return main_->loop.Post([this, membership] { OnMembership(membership); });
  control_->loop.Defer([this, membership] {
    if (services_->scheduler) services_->scheduler->Halt();
    control_->endpoint.Shutdown(cluster::EndCause(*membership->end));
    main_->loop.Post([this, membership] { OnMembership(membership); });
  });
}

void Runtime::Follow(const cluster::NodeSet& interest) {
  cluster::NodeSet lacking = membership_->view.Lacking(interest);
  if (lacking.empty()) return;
  control_->loop.Post([this, lacking = std::move(lacking)] {
    if (services_->member) services_->member->Follow(lacking);
    if (services_->scheduler) services_->scheduler->Follow(lacking);
  });
}

std::shared_ptr<const cluster::Membership> Runtime::WholeMembership() {
  const cluster::NodeSet everyone{.everyone = true};
  const auto whole = [&](const cluster::Membership& membership) {
    return membership.end || !membership.started() || membership.view.Knows(everyone);
  };
  auto current = Run([this] { return membership_; });
  if (current == nullptr || whole(*current)) return current;
  Run([&] { Follow(everyone); });
  const auto& interrupted = context.config.interrupted;
  while (!control_->driver.Await([&] { return whole(*services_->latest); },
                                 context.clock.Now() + std::chrono::milliseconds(100))) {
    if (interrupted && interrupted()) break;
  }
  return control_->driver.Run([this] { return services_->latest; });
}

void Runtime::QuitControl(const Status& cause) {
  if (services_->latest->end) return;
  if (services_->member) return services_->member->Quit(cause);
  context.log.Error("node_failed", {{"code", ToString(cause.code())}, {"cause", cause.message()}});
  auto last = std::make_shared<cluster::Membership>(*services_->latest);
  last->view.events.clear();
  last->end = cause;
  Distribute(last);
}

void Runtime::AbortJob(const Status& cause) {
  control_->driver.Run(
      [&] { services_->scheduler ? services_->scheduler->Abort(cause) : QuitControl(cause); });
}

void Runtime::EndQuietly() {
  if (context.fork.in_child()) return;
  const bool running = control_->driver.Run([this] {
    if (services_->scheduler && services_->latest->view.summary.phase != cluster::Phase::Saving) {
      services_->scheduler->End({});
    }
    return services_->scheduler.has_value();
  });
  if (running) AwaitLastSave();
}

void Runtime::SaveForSignal() {
  const Time deadline = Later(context.clock.Now(), context.config.table_timeout);
  const auto failed = [this] { return !services_->latest->view.Failure().ok(); };
  // The answer, unless the job is over first.
  const auto ask = [&](rpc::Method method, const Buffer& body) {
    const auto answer = std::make_shared<std::optional<Result<Buffer>>>();
    control_->driver.Run([&] {
      scheduler_client()->Ask({method, body, "save", context.config.checkpoint_dir},
                              [answer](Result<Buffer> reply) { *answer = std::move(reply); });
    });
    control_->driver.Await([&] { return answer->has_value() || services_->latest->scheduler_away; },
                           deadline);
    return control_->driver.Run([&] { return answer->value_or(Status(Code::kUnavailable, "")); });
  };
  Runtime* own = scheduler();
  if (own != nullptr && own != this) return own->SaveForSignal();
  if (own == nullptr && control_->driver.Run([this] { return services_->latest->started(); })) {
    const Result<Buffer> save = ask(rpc::Method::SaveForSignal, wire::Pack(fb::ItemT()));
    if (save.ok()) std::ignore = ask(rpc::Method::AwaitSave, *save);
  } else if (control_->driver.Run([this] { return services_->coordinator.has_value(); })) {
    ps::Checkpointer& checkpointer = services_->coordinator->checkpointer();
    const uint64_t save = control_->driver.Run([&] { return checkpointer.SaveForSignal(); });
    control_->driver.Await([&] { return !checkpointer.IsPending(save) || services_->latest->end; },
                           deadline);
  }
  control_->driver.Await([&] { return !failed() || services_->latest->end; }, deadline);
}

cluster::SchedulerClient* Runtime::scheduler_client() const {
  return services_->member ? &services_->member->client() : nullptr;
}

}  // namespace gradwire::internal
