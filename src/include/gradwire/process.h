#pragma once

#include <functional>

#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

// What a process does with its nodes. Either function may be empty.
struct Program {
  // Runs for each worker, on its own thread, between Start and Finish. An error or an exception
  // aborts the job.
  std::function<Status(Node&)> work;
  // Sees each node before it starts, on the calling thread, to set handlers or register optimizers.
  std::function<void(Node&)> prepare;
};

// Runs whatever the environment makes of this process: one node of any role, the members that a
// topology places here, or a whole job if it describes no cluster. Returns when the job has ended
// and the nodes are destroyed, with the failure that caused any others. A signal that asks the
// process to end first lets its nodes hand over or save the model; see docs/stopping.md.
Status RunProcess(const Program& program);

}  // namespace gradwire
