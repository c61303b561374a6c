#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

// A whole job in this process, with no TCP port.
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
  Node& scheduler() { return *scheduler_; }
  Node& server(int rank) { return *servers_.at(rank); }
  Node& worker(int rank = 0) { return *workers_.at(rank); }

  // Runs `work` for every worker, each on its own thread, and returns the first failure. A failure
  // aborts the job, so that no other worker is left waiting.
  Status ForEachWorker(const std::function<Status(Node&)>& work);
  // Finishes every node.
  Status Finish();

 private:
  LocalCluster() = default;

  std::unique_ptr<Node> scheduler_;
  std::vector<std::unique_ptr<Node>> servers_;
  std::vector<std::unique_ptr<Node>> workers_;
};

}  // namespace gradwire
