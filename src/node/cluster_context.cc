#include "gradwire/cluster_context.h"

#include "node/node_threads.h"
#include "settings/placement.h"

namespace gradwire {

ClusterContext& ClusterContext::Instance() {
  // Never destroyed: at exit, the libraries that a node uses may already be gone.
  static auto* const instance = new ClusterContext;
  return *instance;
}

Status ClusterContext::Initialize(const std::function<void(Node&)>& prepare) {
  if (initialized()) return {};
  const auto config = Config::FromEnvironment();
  GW_RETURN_IF_ERROR(config);
  return Initialize(*config, prepare);
}

Status ClusterContext::Initialize(const Config& config, const std::function<void(Node&)>& prepare) {
  if (initialized()) return {};
  const auto configs = NodesOfProcess(config);
  GW_RETURN_IF_ERROR(configs);
  const bool local = config.scheduler.empty();
  if (local ? config.workers > 1 : configs->size() > 1 && (*configs)[1].role == Role::kWorker) {
    return Fail(Code::kInvalidArgument,
                "the settings put several workers in this process, and a "
                "ClusterContext holds one; use RunProcess, or `gradwire run`");
  }
  if (local) {
    auto cluster = LocalCluster::Start(config, prepare);
    GW_RETURN_IF_ERROR(cluster);
    local_ = std::move(*cluster);
    return {};
  }

  auto nodes = internal::CreateNodes(*configs, prepare);
  GW_RETURN_IF_ERROR(nodes);
  GW_RETURN_IF_ERROR(internal::LaunchNodes(*nodes));
  GW_RETURN_IF_ERROR(internal::OnThreads(internal::Pointers(*nodes), &Node::Start));
  nodes_ = std::move(*nodes);
  return {};
}

Status ClusterContext::Finalize(std::optional<Duration> timeout) {
  if (!initialized()) return {};
  // The job ends only when the other nodes of this process have finished too.
  std::vector<Node*> nodes = internal::Pointers(nodes_);
  if (local_) {
    nodes = {&local_->worker(), &local_->scheduler()};
    for (int rank = 0; rank < local_->worker().config().servers; ++rank) {
      nodes.push_back(&local_->server(rank));
    }
  }
  Status status =
      internal::OnThreads(nodes, [timeout](Node& each) { return each.Finish(timeout); });
  if (timeout && status.code() == Code::kDeadlineExceeded) return status;
  nodes_.clear();
  local_.reset();
  return status;
}

Node* ClusterContext::node() const {
  if (local_) return &local_->worker();
  return nodes_.empty() ? nullptr : nodes_.front().get();
}

}  // namespace gradwire
