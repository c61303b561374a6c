#include "gradwire/cluster_context.h"

#include "base/text.h"
#include "process/node_group.h"
#include "settings/placement.h"

namespace gradwire {

ClusterContext::ClusterContext() = default;

ClusterContext::~ClusterContext() = default;

ClusterContext& ClusterContext::Instance() {
  // Never destroyed: at exit, the libraries that a node uses may already be gone.
  static auto* const instance = new ClusterContext;
  return *instance;
}

Status ClusterContext::Initialize(const std::function<void(Node&)>& prepare) {
  if (initialized()) return {};
  GW_ASSIGN(const auto config, Config::FromEnvironment());
  return Initialize(config, prepare);
}

Status ClusterContext::Initialize(const Config& config, const std::function<void(Node&)>& prepare) {
  if (initialized()) return {};
  GW_ASSIGN(const auto configs, NodesOfProcess(config));
  const bool local = config.scheduler.empty();
  if (local) GW_RETURN_IF_ERROR(CheckMayRunAlone(config));
  if (local ? config.workers > 1 : configs.size() > 1 && configs[1].role == Role::kWorker) {
    return Fail(Code::kInvalidArgument,
                "the settings put several workers in this process, and a "
                "ClusterContext holds one; use RunProcess, or `gradwire run`");
  }
  GW_ASSIGN(auto group, internal::NodeGroup::OfProcess(config, prepare));
  GW_RETURN_IF_ERROR(group->Start());
  group_ = std::move(group);
  return {};
}

Status ClusterContext::Finalize(std::optional<Duration> timeout) {
  if (!initialized()) return {};
  Status status = group_->Finish(timeout);
  if (!timeout || status.code() != Code::kDeadlineExceeded) group_.reset();
  return status;
}

void ClusterContext::Stop() {
  if (initialized()) group_->Stop();
}

Node* ClusterContext::node() const { return group_ ? group_->Nodes().front() : nullptr; }

}  // namespace gradwire
