#include "gradwire/local_cluster.h"

#include "node/node_threads.h"
#include "node/runtime.h"

namespace gradwire {

Result<std::unique_ptr<LocalCluster>> LocalCluster::Start(
    const Config& config, const std::function<void(Node&)>& prepare) {
  Config local = config;
  local.share_memory = true;
  local.hosts_scheduler = false;
  local.port = 0;
  local.process.reset();
  local.node_id.clear();
  GW_RETURN_IF_ERROR(local.Validate());
  const auto network = internal::NewNetwork(local, /*in_process=*/true);
  GW_RETURN_IF_ERROR(network);

  std::unique_ptr<LocalCluster> cluster(new LocalCluster());
  std::vector<Node*> nodes;
  const auto add = [&](Role role, std::optional<int> rank, std::unique_ptr<Node>& place) -> Status {
    local.role = role;
    local.rank = rank;
    auto node = internal::Runtime::NewNode(local, *network);
    GW_RETURN_IF_ERROR(node);
    place = std::move(*node);
    nodes.push_back(place.get());
    if (prepare) prepare(*place);
    return internal::Runtime::Of(*place).Launch();
  };
  GW_RETURN_IF_ERROR(add(Role::kScheduler, {}, cluster->scheduler_));
  for (int rank = 0; rank < config.servers; ++rank) {
    GW_RETURN_IF_ERROR(add(Role::kServer, rank, cluster->servers_.emplace_back()));
  }
  for (int rank = 0; rank < config.workers; ++rank) {
    GW_RETURN_IF_ERROR(add(Role::kWorker, rank, cluster->workers_.emplace_back()));
  }
  for (Node* node : nodes) GW_RETURN_IF_ERROR(node->Start());
  return cluster;
}

LocalCluster::~LocalCluster() {
  // Ending a cluster that is only going out of scope as a failure would fill the log with errors.
  if (scheduler_ != nullptr) internal::Runtime::Of(*scheduler_).EndQuietly();
}

Status LocalCluster::ForEachWorker(const std::function<Status(Node&)>& work) {
  return internal::OnThreads(internal::Pointers(workers_),
                             [&](Node& node) { return internal::WorkOrAbort(node, work); });
}

Status LocalCluster::Finish() {
  std::vector<Node*> nodes = internal::Pointers(workers_);
  for (const auto& server : servers_) nodes.push_back(server.get());
  nodes.push_back(scheduler_.get());
  return internal::OnThreads(nodes, [](Node& node) { return node.Finish(); });
}

}  // namespace gradwire
