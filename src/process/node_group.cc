#include "process/node_group.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "node/runtime.h"
#include "settings/placement.h"

namespace gradwire::internal {
namespace {

LifeCycle& LifeCycleOf(const Node& node) { return Runtime::Of(node).life_cycle(); }

Status OnThreads(const std::vector<Node*>& nodes, const NodeGroup::Work& work) {
  std::vector<Status> results(nodes.size());
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < nodes.size(); ++i)
      threads.emplace_back([&, i] { results[i] = work(*nodes[i]); });
    if (!nodes.empty()) results[0] = work(*nodes[0]);
  }
  Status consequence;
  for (const Status& result : results) {
    if (!result.ok() && result.code() != Code::kAborted) return result;
    if (consequence.ok()) consequence = result;
  }
  return consequence;
}

Status WorkOrAbort(Node& node, const NodeGroup::Work& work) {
  Status result;
  try {
    result = work(node);
  } catch (const Error& error) {
    result = error.status();
  } catch (const std::exception& error) {
    result = Status(Code::kInternal, error.what());
  }
  if (!result.ok() && node.cluster_state() != ClusterState::kExit) node.Abort(result.message());
  return result;
}

}  // namespace

Result<std::unique_ptr<NodeGroup>> NodeGroup::Of(const std::vector<Config>& configs,
                                                 const Prepare& prepare) {
  std::shared_ptr<net::Network> network;
  if (configs.size() > 1) {
    GW_ASSIGN(network, NewNetwork(configs[0]));
  }
  auto group = std::make_unique<NodeGroup>();
  for (const Config& config : configs) GW_RETURN_IF_ERROR(group->Add(config, network, prepare));
  return group;
}

Result<std::unique_ptr<NodeGroup>> NodeGroup::WholeJob(const Config& config,
                                                       const Prepare& prepare) {
  Config scheduler = SchedulerOf(config);
  scheduler.share_memory = true;
  GW_RETURN_IF_ERROR(scheduler.Validate());
  GW_ASSIGN(const auto network, NewNetwork(scheduler, Access::kInProcess));

  auto group = std::make_unique<NodeGroup>();
  Config member = scheduler;
  for (const Role role : {Role::kWorker, Role::kServer}) {
    member.role = role;
    for (int rank = 0; rank < (role == Role::kWorker ? config.workers : config.servers); ++rank) {
      member.rank = rank;
      GW_RETURN_IF_ERROR(group->Add(member, network, prepare));
    }
  }
  GW_RETURN_IF_ERROR(group->Add(scheduler, network, prepare));
  group->own_scheduler_ = group->nodes_.back().get();
  return group;
}

Result<std::unique_ptr<NodeGroup>> NodeGroup::OfProcess(const Config& config,
                                                        const Prepare& prepare) {
  if (config.scheduler.empty()) {
    GW_RETURN_IF_ERROR(CheckMayRunAlone(config));
    return WholeJob(config, prepare);
  }
  GW_ASSIGN(const auto configs, NodesOfProcess(config));
  return Of(configs, prepare);
}

NodeGroup::~NodeGroup() {
  // Ending a job that is only going out of scope as a failure would fill the log with errors.
  if (own_scheduler_ != nullptr) LifeCycleOf(*own_scheduler_).scheduler()->EndQuietly();
  if (signals_) Stop();
  // The signals are released last, so that one cannot cut the last save short.
  signals_.reset();
}

Status NodeGroup::Add(const Config& config, const std::shared_ptr<net::Network>& network,
                      const Prepare& prepare) {
  GW_ASSIGN(auto node, Runtime::NewNode(config, network));
  nodes_.push_back(std::move(node));
  if (prepare) prepare(*nodes_.back());
  return {};
}

std::vector<Node*> NodeGroup::Nodes(std::optional<Role> role) const {
  std::vector<Node*> nodes;
  for (const auto& node : nodes_) {
    if (!role || node->role() == *role) nodes.push_back(node.get());
  }
  return nodes;
}

// Every node listens first, so that none waits in Start for a neighbour that could not.
Status NodeGroup::Launch(bool returns_at_end) {
  const Config& config = nodes_.front()->config();
  const bool saves = !config.checkpoint_dir.empty();
  // A whole job that has nothing to write leaves the program's signals alone.
  if (own_scheduler_ == nullptr || saves || !config.log_dir.empty()) {
    StopSignals::Listeners listeners{
        .stop = [=, this](int signal) { return OnSignal(signal, returns_at_end); }};
    if (saves && HoldsModel()) listeners.before_handler = [this] { SaveForHandler(); };
    signals_.emplace(std::move(listeners));
  }
  if (own_scheduler_ != nullptr) GW_RETURN_IF_ERROR(LifeCycleOf(*own_scheduler_).Launch());
  for (const auto& node : nodes_) GW_RETURN_IF_ERROR(LifeCycleOf(*node).Launch());
  return {};
}

bool NodeGroup::HoldsModel() const {
  return std::ranges::any_of(nodes_, [](const auto& node) {
    return node->role() != Role::kWorker || node->config().hosts_scheduler;
  });
}

// The scheduler hears first, so that the job's failure names the true cause. Without a signal, a
// scheduler that can be restarted does not end the job.
void NodeGroup::Withdraw(bool signalled) const {
  std::vector<SchedulerRole*> schedulers;
  for (const auto& node : nodes_) {
    SchedulerRole* scheduler = LifeCycleOf(*node).scheduler();
    if (scheduler == nullptr || !(signalled || node->config().recovery_path.empty())) continue;
    scheduler->Withdraw();
    schedulers.push_back(scheduler);
  }
  for (Node* worker : Nodes(Role::kWorker)) LifeCycleOf(*worker).StopOwnNode();
  // These threads are not the program's, so nothing interrupts them.
  std::vector<std::jthread> threads;
  for (Node* server : Nodes(Role::kServer)) {
    const auto leave = [server] { std::ignore = server->Leave(); };
    try {
      threads.emplace_back(leave);
    } catch (const std::system_error&) {
      leave();  // A server that is out of memory must still hand over or save.
    }
  }
  for (SchedulerRole* scheduler : schedulers) scheduler->AwaitLastSave();
}

void NodeGroup::Stop() const {
  const Context& first = Runtime::Of(*nodes_.front()).operations().context();
  if (first.fork.in_child()) return;
  if (!first.config.checkpoint_dir.empty() && HoldsModel()) Withdraw(false);
  for (const auto& node : nodes_) node->Stop();
}

// To the job, a worker that is signalled has died, and `on_worker_loss` says what follows.
bool NodeGroup::OnSignal(int signal, bool returns_at_end) const {
  for (const auto& node : nodes_)
    LifeCycleOf(*node).LogSignal(StopSignalName(signal), /*handled=*/false);
  if (HoldsModel()) Withdraw(true);
  return !returns_at_end || !Nodes(Role::kWorker).empty();
}

// The handler may exit at once, or let the program end the job in its own way.
void NodeGroup::SaveForHandler() const {
  for (const auto& node : nodes_) LifeCycleOf(*node).LogSignal("SIGTERM", /*handled=*/true);
  NodeRole* scheduler = LifeCycleOf(*nodes_.back()).scheduler();
  (scheduler != nullptr ? *scheduler : Runtime::Of(*nodes_.back()).role()).SaveForSignal();
}

Status NodeGroup::Start() {
  GW_RETURN_IF_ERROR(Launch(/*returns_at_end=*/false));
  return OnThreads(Nodes(), &Node::Start);
}

Status NodeGroup::ForEachWorker(const Work& work) const {
  return OnThreads(Nodes(Role::kWorker), [&](Node& node) { return WorkOrAbort(node, work); });
}

Status NodeGroup::Finish(std::optional<Duration> timeout) const {
  return OnThreads(Nodes(), [timeout](Node& node) { return node.Finish(timeout); });
}

Status NodeGroup::Run(const Work& work) {
  GW_RETURN_IF_ERROR(Launch(/*returns_at_end=*/true));
  return OnThreads(Nodes(), [&](Node& node) {
    GW_RETURN_IF_ERROR(node.Start());
    GW_RETURN_IF_ERROR(WorkOrAbort(node, work));
    return node.Finish();
  });
}

}  // namespace gradwire::internal
