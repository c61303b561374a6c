#include "node/runtime.h"

#include <unistd.h>

#include "node/member_roles.h"
#include "settings/placement.h"
#include "settings/settings.h"
#include "system/binding.h"

namespace gradwire::internal {
namespace {

// Returns what the log calls the node until the scheduler has given it a rank.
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
  if (shared && network->options().in_process) config.scheduler = StrCat(kInProcessHost, ":1");
  GW_RETURN_IF_ERROR(config.Validate());
  GW_RETURN_IF_ERROR(ResolveFolders(config));
  if (config.scheduler.empty()) {
    return Status(Code::kInvalidArgument,
                  "no scheduler is set: start this program with `gradwire run` or `gradwire exec`, "
                  "set GRADWIRE_SCHEDULER, or use a LocalCluster");
  }
  GW_RETURN_IF_ERROR(Address::Parse(config.scheduler));
  if (!shared) {
    GW_ASSIGN(network, NewNetwork(config));
  }
  auto context = std::make_unique<Context>(config, FirstName(config), std::move(network));
  std::unique_ptr<Node> hosted;
  if (config.hosts_scheduler && config.role != Role::kScheduler) {
    GW_ASSIGN(hosted, NewNode(SchedulerOf(config)));
  }

  const int lanes = config.role == Role::kServer ? LaneCount(config) : 0;
  GW_RETURN_IF_ERROR(CheckDescriptorLimit(config, lanes > 0 ? lanes : config.servers));
  const DirectLinks direct = UsableDirectLinks(config, lanes, context->log);
  GW_ASSIGN(auto main, LoopThread::Create(*context, {direct}));
  Threads others(lanes + 1);
  for (int lane = 0; lane < lanes; ++lane) {
    GW_ASSIGN(others[lane], LoopThread::Create(*context, {direct, /*serves_tables=*/true}));
  }
  GW_ASSIGN(others.back(), LoopThread::Create(*context));
  const std::shared_ptr<Runtime> runtime(main->driver.Run([&] {
    return new Runtime(std::move(context), std::move(main), std::move(others), std::move(hosted),
                       shared && config.share_memory);
  }));
  return std::unique_ptr<Node>(new Node(runtime));
}

Runtime::Runtime(std::unique_ptr<Context> context, std::unique_ptr<LoopThread> main, Threads others,
                 std::unique_ptr<Node> hosted_scheduler, bool shares_process)
    : context_(std::move(context)),
      main_(std::move(main)),
      hosted_scheduler_(std::move(hosted_scheduler)),
      job_(
          operations_,
          [this](auto question, auto answered) {
            return role_->Ask(std::move(question), std::move(answered));
          },
          [this](cluster::NodeSet nodes) { role_->Follow(std::move(nodes)); }),
      training_(job_, shares_process),
      role_(NewRole(std::move(others))),
      life_cycle_(*role_, training_, messaging_.messenger(),
                  hosted_scheduler_ ? &Of(*hosted_scheduler_).life_cycle_ : nullptr) {}

std::unique_ptr<NodeRole> Runtime::NewRole(Threads threads) {
  NodeRole::Parts parts{job_, std::bind_front(&Runtime::OnMembership, this),
                        std::move(threads.back())};
  threads.pop_back();
  parts.lanes = std::move(threads);
  const Role role = context_->config.role;
  if (role == Role::kScheduler) return std::make_unique<SchedulerRole>(std::move(parts));
  if (role == Role::kServer) return std::make_unique<ServerRole>(std::move(parts));
  return std::make_unique<WorkerRole>(std::move(parts), training_);
}

// A worker's calls fail as soon as the job has. The sockets stay open until the job's end, since a
// server may have a last checkpoint to write.
void Runtime::OnMembership(const NodeRole::Published& membership) {
  messaging_.OnMembership(job_.Update(membership));
  training_.OnMembership();
  if (job_.ended()) main_->endpoint.Shutdown(job_.CheckNotOver());
}

void Runtime::Destroy() {
  life_cycle_.Stop();
  hosted_scheduler_.reset();
  context_->background.Join();
  context_->file_writers.Join();
  role_->JoinThreads();
  main_->driver.Join();
  // Handlers and listeners may hold Requests, which hold this runtime.
  const auto handlers = operations_.Run([this] { return messaging_.messenger().TakeHandlers(); });
  const auto listeners = operations_.Run([this] { return std::exchange(job_.listeners(), {}); });
  context_->network.reset();
}

}  // namespace gradwire::internal
