#pragma once

#include <vector>

#include "cli/commands.h"
#include "settings/settings.h"

namespace gradwire::cli {

// The part of a job that one task of a launcher runs.
struct TaskPlan {
  // One for each process: any scheduler, then servers, then the workers', which runs `command`.
  std::vector<Config> processes;
  CommandLine command;
  Environment environment;
};

// Runs the plan to its end and gives the exit status. A launcher may kill every task once one has
// failed, so this keeps a failure back while the job is saving, and for good if the job survives
// it.
Result<int> SuperviseTask(const TaskPlan& plan);

}  // namespace gradwire::cli
