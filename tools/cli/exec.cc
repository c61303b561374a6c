#include <CLI/CLI.hpp>

#include "base/text.h"
#include "cli/children.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "cli/stock.h"
#include "cli/supervisor.h"
#include "settings/placement.h"

namespace gradwire::cli {
namespace {

Result<int> RunTask(const Overrides& flags, const CommandLine& command) {
  if (command.empty()) {
    return Fail(Code::kInvalidArgument,
                "give the workers' command after --, as in "
                "`gradwire exec --servers 2 -- gradwire-train`");
  }
  const auto config = Config::FromEnvironment(flags);
  GW_RETURN_IF_ERROR(config);
  AddOwnFolderToPath();
  if (config->scheduler.empty()) {
    Say("the environment makes this task no part of a cluster, so its command runs alone");
    return ExecCommand(command, WithSettings(ProcessEnvironment(), *config));
  }

  // The scheduler and the servers stay out of the command, which need not know how to run them.
  const auto nodes = NodesOfProcess(*config);
  GW_RETURN_IF_ERROR(nodes);
  std::vector<Config> processes;
  if (config->hosts_scheduler && config->role != Role::kScheduler) {
    processes.push_back(SchedulerOf(*config));
  }
  for (Config node : *nodes) {
    node.hosts_scheduler = false;
    if (node.role != Role::kWorker) processes.push_back(std::move(node));
  }
  if (nodes->front().role != Role::kWorker) return RunStockNodes(processes);

  Config workers = nodes->front();
  workers.hosts_scheduler = false;
  if (config->workers_per_process > 1) {
    // Worker processes have the same numbers whether or not servers share them.
    workers.process = config->process;
    workers.separate_servers = true;
    workers.endpoints.clear();
  }
  if (processes.empty()) return ExecCommand(command, WithSettings(ProcessEnvironment(), workers));
  processes.push_back(workers);
  return Supervise({.processes = processes, .command = command});
}

}  // namespace

void AddExecCommand(CLI::App& app, Action& chosen, const CommandLine& command_line) {
  CLI::App* command = app.add_subcommand(
      "exec",
      "Run this task's part of a job, under a launcher: gradwire exec [OPTIONS] -- COMMAND...");
  const CLI::Option* colocate =
      command->add_flag("--colocate")->description("Put a server beside every worker");
  const auto flags = AddSettingFlags(command, {"scheduler", "servers", "replicas", "secret_file"});
  OnCommand(command, chosen, [=] {
    if (!colocate->empty()) (*flags)["separate_servers"] = "false";
    return RunTask(*flags, command_line);
  });
}

}  // namespace gradwire::cli
