#include <CLI/CLI.hpp>
#include <algorithm>
#include <utility>

#include "base/text.h"
#include "cli/children.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "cli/task.h"
#include "settings/launchers.h"
#include "settings/placement.h"

namespace gradwire::cli {
namespace {

// The scheduler and the servers stay out of the command, which need not know how to run them.
std::vector<Config> ProcessesOfTask(Config task, const std::vector<Config>& nodes) {
  std::vector<Config> processes;
  if (std::exchange(task.hosts_scheduler, false) && task.role != Role::kScheduler) {
    processes.push_back(SchedulerOf(task));
  }
  if (nodes.front().role != Role::kWorker) {
    processes.push_back(task);
    return processes;
  }
  std::ranges::copy_if(nodes, std::back_inserter(processes),
                       [](const Config& node) { return node.role == Role::kServer; });
  Config& workers = processes.emplace_back(nodes.front());
  workers.hosts_scheduler = false;
  if (task.workers_per_process > 1) {
    // Worker processes have the same numbers whether or not servers share them.
    workers.process = task.process;
    workers.separate_servers = true;
    workers.endpoints.clear();
  }
  return processes;
}

Result<int> RunTask(const Overrides& flags, const CommandLine& command) {
  if (command.empty()) {
    return Fail(Code::kInvalidArgument,
                "give the workers' command after --, as in "
                "`gradwire exec --servers 2 -- gradwire-train`");
  }
  const auto settings = ResolveSettings(flags, ProcessEnvironment());
  GW_RETURN_IF_ERROR(settings);
  AddOwnFolderToPath();
  if (settings->scheduler.empty()) {
    GW_RETURN_IF_ERROR(CheckMayRunAlone(*settings));
    Say("the environment makes this task no part of a cluster, so its command runs alone");
    return ExecCommand(command, WithSettings(ProcessEnvironment(), *settings));
  }
  const auto nodes = NodesOfProcess(*settings);
  GW_RETURN_IF_ERROR(nodes);
  return SuperviseTask({.processes = ProcessesOfTask(settings->config(), *nodes),
                        .command = command,
                        .environment = WithoutServerRanks(ProcessEnvironment(), *settings)});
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
