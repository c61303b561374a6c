#include "gradwire/local_cluster.h"

#include "base/text.h"
#include "process/node_group.h"

namespace gradwire {

Result<std::unique_ptr<LocalCluster>> LocalCluster::Start(
    const Config& config, const std::function<void(Node&)>& prepare) {
  GW_ASSIGN(auto group, internal::NodeGroup::WholeJob(config, prepare));
  GW_RETURN_IF_ERROR(group->Start());
  return std::unique_ptr<LocalCluster>(new LocalCluster(std::move(group)));
}

LocalCluster::LocalCluster(std::unique_ptr<internal::NodeGroup> group) : group_(std::move(group)) {}

LocalCluster::~LocalCluster() = default;

Node& LocalCluster::scheduler() { return *group_->Nodes(Role::kScheduler).front(); }

Node& LocalCluster::server(int rank) { return *group_->Nodes(Role::kServer).at(rank); }

Node& LocalCluster::worker(int rank) { return *group_->Nodes(Role::kWorker).at(rank); }

Status LocalCluster::ForEachWorker(const std::function<Status(Node&)>& work) {
  return group_->ForEachWorker(work);
}

Status LocalCluster::Finish() { return group_->Finish(); }

void LocalCluster::Stop() { group_->Stop(); }

}  // namespace gradwire
