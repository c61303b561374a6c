// A Node's life cycle and identity.
#include "gradwire/node.h"

#include "node/runtime.h"

namespace gradwire {

Result<std::unique_ptr<Node>> Node::Create(Config config) {
  return internal::Runtime::NewNode(std::move(config));
}

Node::Node(std::shared_ptr<internal::Runtime> runtime) : runtime_(std::move(runtime)) {}

Node::~Node() {
  if (runtime_->context.fork.in_child()) {
    internal::LeakInChild(std::move(runtime_));
  } else {
    runtime_->Destroy();
  }
}

Status Node::Start() { return runtime_->Start(); }

Status Node::Finish(std::optional<Duration> timeout) { return runtime_->Finish(timeout); }

void Node::Stop() { runtime_->Stop(); }

void Node::Abort(std::string_view reason) { runtime_->Abort(reason); }

Status Node::Leave() { return runtime_->Leave(); }

NodeId Node::id() const { return runtime_->own_id; }

int Node::group() const { return runtime_->own_group; }

std::string Node::address() const {
  return runtime_->Run([this] {
    const cluster::MemberRecord& self = runtime_->membership().self;
    return self.port == 0 ? "" : cluster::InboxOf(self).address.ToString();
  });
}

int Node::num_workers() const { return runtime_->num_workers; }

int Node::num_servers() const { return runtime_->num_servers; }

std::vector<std::string> Node::Hosts(Role role) const {
  const auto hosts_in = [&](const cluster::View& view) {
    std::vector<std::string> hosts(role == Role::kWorker ? view.summary.worker_ranks : 0);
    if (role == Role::kScheduler) hosts.push_back(Address::Parse(config().scheduler)->host);
    for (const auto& [node, member] : view.members) {
      if (node.role != role) continue;
      if (node.rank >= std::ssize(hosts)) hosts.resize(node.rank + 1);
      hosts[node.rank] = member.hostname;
    }
    return hosts;
  };
  if (role != Role::kWorker)
    return runtime_->Run([&] { return hosts_in(runtime_->membership().view); });
  const auto membership = runtime_->WholeMembership();
  return membership != nullptr ? hosts_in(membership->view) : std::vector<std::string>();
}

NodeState Node::state() const {
  if (runtime_->context.fork.in_child()) return NodeState::kFinished;
  return runtime_->Run([this] { return runtime_->state; });
}

ClusterState Node::cluster_state() const {
  if (runtime_->context.fork.in_child()) return ClusterState::kExit;
  return runtime_->Run([this] { return runtime_->membership().State(); });
}

const Config& Node::config() const { return runtime_->context.config; }

Counters Node::counters() const { return runtime_->context.stats.Read(); }

Status Node::RegisterOptimizer(std::string name, UpdateRuleFactory factory) {
  return runtime_->RegisterOptimizer(std::move(name), std::move(factory));
}

}  // namespace gradwire
