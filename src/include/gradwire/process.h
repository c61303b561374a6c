#pragma once

#include <functional>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

// What a process does with its nodes.
struct Program {
  // Runs for each worker, on its own thread, between Start and Finish. A failure aborts the job.
  std::function<Status(Node&)> work;
  // Sees each node before it starts, to set handlers or register optimizers.
  std::function<void(Node&)> prepare;
};

// Runs the nodes of `configs` in this process from Start to Finish, and returns the first failure.
Status RunNodes(const std::vector<Config>& configs, const Program& program);

// Runs whatever the environment makes of this process: one node of any role, the members that a
// topology places here, or a LocalCluster if it describes no cluster.
Status RunProcess(const Program& program);

}  // namespace gradwire
