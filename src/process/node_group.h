#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "gradwire/node.h"
#include "process/stop_signals.h"

namespace gradwire::net {
class Network;
}

namespace gradwire::internal {

// The nodes that one process runs side by side. They share a ZeroMQ context. Once they are started,
// a signal that asks the process to end lets them hand over or save the model first.
class NodeGroup {
 public:
  // This function sees each node before it starts. It may be empty.
  using Prepare = std::function<void(Node&)>;
  using Work = std::function<Status(Node&)>;

  static Result<std::unique_ptr<NodeGroup>> Of(const std::vector<Config>& configs,
                                               const Prepare& prepare);
  // Makes the workers, the servers and the scheduler, in that order, with no TCP port.
  static Result<std::unique_ptr<NodeGroup>> WholeJob(const Config& config, const Prepare& prepare);
  // Makes the nodes that the settings place here, or a whole job if they name no scheduler.
  static Result<std::unique_ptr<NodeGroup>> OfProcess(const Config& config, const Prepare& prepare);

  NodeGroup() = default;
  NodeGroup(const NodeGroup&) = delete;
  NodeGroup& operator=(const NodeGroup&) = delete;
  ~NodeGroup();

  // Returns all nodes, or those of one role.
  std::vector<Node*> Nodes(std::optional<Role> role = {}) const;

  // These use the calling thread for the first node and a new one for each other. They return the
  // failure that caused the others, if there is one.

  Status Start();
  // A failure or an exception aborts the job, so that nobody is left waiting for that node.
  Status ForEachWorker(const Work& work) const;
  Status Finish(std::optional<Duration> timeout = {}) const;
  // Runs Start, `work` and Finish. A node finishes as soon as its own work is done, so that the
  // other workers' steps do not wait for it.
  Status Run(const Work& work);

  // Stops every node. With a checkpoint_dir, this waits until the servers have handed over their
  // partitions, or the job has saved them.
  void Stop() const;

 private:
  Status Add(const Config& config, const std::shared_ptr<net::Network>& network,
             const Prepare& prepare);
  // With `returns_at_end`, the caller returns when the nodes have ended.
  Status Launch(bool returns_at_end);
  // Returns whether the model, or the scheduler that saves it, would go with this process.
  bool HoldsModel() const;
  void Withdraw(bool signalled) const;
  bool OnSignal(int signal, bool returns_at_end) const;
  void SaveForHandler() const;

  std::vector<std::unique_ptr<Node>> nodes_;
  Node* own_scheduler_ = nullptr;  // This is null unless the group is a whole job.
  std::optional<StopSignals> signals_;
};

}  // namespace gradwire::internal
