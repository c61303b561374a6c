#pragma once

#include <memory>

#include "messaging/messaging.h"
#include "node/life_cycle.h"
#include "training/catalog.h"

namespace gradwire::internal {

// Owns the parts of one Node: its life cycle, its role, and the objects that take its users' calls.
class Runtime {
 public:
  // Nodes that are given one `network` share memory.
  static Result<std::unique_ptr<Node>> NewNode(Config config,
                                               std::shared_ptr<net::Network> network = {});
  static Runtime& Of(const Node& node) { return *node.runtime_; }

  // Stops the node and ends its threads. A Request may keep the runtime itself alive for longer.
  void Destroy();

  LifeCycle& life_cycle() { return life_cycle_; }
  NodeRole& role() { return *role_; }
  Operations& operations() { return operations_; }
  JobLink& job() { return job_; }
  Messaging& messaging() { return messaging_; }
  Training& training() { return training_; }
  Catalog& catalog() { return catalog_; }

 private:
  using Threads = std::vector<std::unique_ptr<LoopThread>>;

  // This runs as the owner of `main`. `others` has the lanes, and then the control loop.
  Runtime(std::unique_ptr<Context> context, std::unique_ptr<LoopThread> main, Threads others,
          std::unique_ptr<Node> hosted_scheduler, bool shares_process);
  std::unique_ptr<NodeRole> NewRole(Threads threads);
  void OnMembership(const NodeRole::Published& membership);

  const std::unique_ptr<Context> context_;
  const std::unique_ptr<LoopThread> main_;
  std::unique_ptr<Node> hosted_scheduler_;
  Operations operations_{*context_, *main_};
  JobLink job_;
  Messaging messaging_{job_};
  Training training_;
  Catalog catalog_{training_};
  const std::unique_ptr<NodeRole> role_;
  LifeCycle life_cycle_;
};

}  // namespace gradwire::internal
