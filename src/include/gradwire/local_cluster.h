#pragma once

#include <functional>
#include <memory>

#include "gradwire/config.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

namespace internal {
class NodeGroup;
}

// A whole job in this process, with no TCP port. It owns its nodes, and any thread may call it.
class LocalCluster {
 public:
  // Starts the scheduler, `config.servers` servers and `config.workers` workers. `prepare` sees
  // each node before it starts, to set handlers or register optimizers.
  static Result<std::unique_ptr<LocalCluster>> Start(
      const Config& config = {}, const std::function<void(Node&)>& prepare = {});
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  ~LocalCluster();  // Stops every node.

  // These throw std::out_of_range for a rank that the cluster does not have.
  Node& scheduler();
  Node& server(int rank);
  Node& worker(int rank = 0);

  // Runs `work` for every worker, each on its own thread, and returns the first failure. An error
  // or an exception aborts the job, so that no other worker is left waiting. A worker stays in the
  // quorum when its `work` returns.
  Status ForEachWorker(const std::function<Status(Node&)>& work);
  // Finishes every node.
  Status Finish();
  // Stops every node and fails its pending calls. With a `checkpoint_dir`, the job saves first.
  void Stop();

 private:
  explicit LocalCluster(std::unique_ptr<internal::NodeGroup> group);

  const std::unique_ptr<internal::NodeGroup> group_;
};

}  // namespace gradwire
