#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "gradwire/config.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

namespace internal {
class NodeGroup;
}

// This process's part in a job, from Initialize to Finalize. The context also runs any servers that
// a topology puts beside its node, and the whole job if the settings name no cluster. For several
// workers in one process, use RunProcess.
//
// Initialize and Finalize must not overlap with any other call on the context.
class ClusterContext {
 public:
  ClusterContext();
  ClusterContext(const ClusterContext&) = delete;
  ClusterContext& operator=(const ClusterContext&) = delete;
  ~ClusterContext();  // Stops the nodes. Before Finalize, the job sees a worker's death.

  // A context for the whole process, for programs that want one. The library never uses it.
  static ClusterContext& Instance();

  // Builds the node for this process's role and returns once the cluster is up. Does nothing if it
  // has been done. `prepare` sees each node before it starts, to set handlers. Without `config`, it
  // reads the environment. After a failure the context is not initialized, and may be tried again.
  Status Initialize(const std::function<void(Node&)>& prepare = {});
  Status Initialize(const Config& config, const std::function<void(Node&)>& prepare = {});
  // Waits for the job to finish, as Node::Finish does, and closes the node. After
  // kDeadlineExceeded the node stays open, and this may be called again.
  Status Finalize(std::optional<Duration> timeout = {});
  // Stops its nodes and fails their pending calls, from any thread. With a `checkpoint_dir`, its
  // servers first hand over their partitions, or stay for the job's last save.
  void Stop();

  bool initialized() const { return node() != nullptr; }
  // Null unless initialized. The context owns it.
  Node* node() const;

 private:
  std::unique_ptr<internal::NodeGroup> group_;
};

}  // namespace gradwire
