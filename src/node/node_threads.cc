#include "node/node_threads.h"

#include <exception>
#include <thread>

#include "gradwire/process.h"
#include "node/runtime.h"

namespace gradwire {
namespace internal {

std::vector<Node*> Pointers(const std::vector<std::unique_ptr<Node>>& nodes) {
  std::vector<Node*> pointers;
  pointers.reserve(nodes.size());
  for (const auto& node : nodes) pointers.push_back(node.get());
  return pointers;
}

Status OnThreads(const std::vector<Node*>& nodes, const std::function<Status(Node&)>& work) {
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

Status WorkOrAbort(Node& node, const std::function<Status(Node&)>& work) {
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

Result<std::vector<std::unique_ptr<Node>>> CreateNodes(const std::vector<Config>& configs,
                                                       const std::function<void(Node&)>& prepare) {
  std::shared_ptr<transport::Network> network;
  if (configs.size() > 1) {
    auto shared = NewNetwork(configs[0]);
    GW_RETURN_IF_ERROR(shared);
    network = *shared;
  }
  std::vector<std::unique_ptr<Node>> nodes;
  for (const Config& config : configs) {
    auto node = Runtime::NewNode(config, network);
    GW_RETURN_IF_ERROR(node);
    if (prepare) prepare(**node);
    nodes.push_back(std::move(*node));
  }
  return nodes;
}

Status LaunchNodes(const std::vector<std::unique_ptr<Node>>& nodes) {
  for (const auto& node : nodes) GW_RETURN_IF_ERROR(Runtime::Of(*node).Launch());
  return {};
}

}  // namespace internal

Status RunNodes(const std::vector<Config>& configs, const Program& program) {
  const auto nodes = internal::CreateNodes(configs, program.prepare);
  GW_RETURN_IF_ERROR(nodes);
  GW_RETURN_IF_ERROR(internal::LaunchNodes(*nodes));
  return internal::OnThreads(internal::Pointers(*nodes), [&](Node& node) {
    GW_RETURN_IF_ERROR(node.Start());
    const bool works = node.role() == Role::kWorker && program.work;
    const Status worked = works ? internal::WorkOrAbort(node, program.work) : Status();
    return worked.ok() ? node.Finish() : worked;
  });
}

}  // namespace gradwire
