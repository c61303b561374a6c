#pragma once

#include <vector>

#include "cli/commands.h"
#include "cli/job_folder.h"
#include "gradwire/config.h"

namespace gradwire::cli {

// A whole job on this host.
struct JobPlan {
  // One for each process, the scheduler first. A worker's runs `command`; the others are stock.
  std::vector<Config> processes;
  CommandLine command;
  int max_restarts = 0;  // For each process.
  const JobFolder& folder;
};

// Runs the plan to its end and gives the exit status. It says on standard error what went wrong.
Result<int> Supervise(const JobPlan& plan);

}  // namespace gradwire::cli
