#pragma once

#include <vector>

#include "cli/commands.h"
#include "cli/job_folder.h"
#include "gradwire/config.h"

namespace gradwire::cli {

// The processes of a job that run on this host.
struct JobPlan {
  // One for each. A worker's runs `command`; the others are stock. The scheduler, if any, is first.
  std::vector<Config> processes;
  CommandLine command;
  int max_restarts = 0;  // For each process.
  // Set if these processes are the whole job, which then ends with its last worker.
  const JobFolder* folder = nullptr;
};

// Runs the plan to its end and gives the exit status. It says on standard error what went wrong.
Result<int> Supervise(const JobPlan& plan);

}  // namespace gradwire::cli
