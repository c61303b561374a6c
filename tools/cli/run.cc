#include <netinet/in.h>
#include <sys/socket.h>

#include <CLI/CLI.hpp>

#include "base/disk.h"
#include "base/text.h"
#include "cli/children.h"
#include "cli/commands.h"
#include "cli/job_folder.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "cli/supervisor.h"
#include "gradwire/topology.h"
#include "net/secret.h"
#include "settings/placement.h"

namespace gradwire::cli {
namespace {

struct RunOptions {
  std::string job_dir;
  int max_restarts = 0;
};

// A loopback port that stays the scheduler's while it restarts. The socket never listens, so the
// scheduler can bind the port too, but the kernel gives it to nobody who asks for any free one.
struct ReservedPort {
  Descriptor socket;
  int port = 0;
};

Result<ReservedPort> ReservePort() {
  Descriptor fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int yes = 1;
  if (!fd.valid() || ::bind(fd.get(), generic, size) != 0 ||
      ::getsockname(fd.get(), generic, &size) != 0 ||
      ::setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0) {
    return Fail(Code::kUnavailable, "cannot find a free loopback port: ", ErrnoText());
  }
  return ReservedPort{std::move(fd), ntohs(address.sin_port)};
}

// Fills the job folder, and points the settings that were left open into it.
Status PrepareFolders(const JobFolder& folder, Settings& settings) {
  if (settings.sources["secret_file"] == "default") {
    settings.secret_file = folder.secret();
    GW_RETURN_IF_ERROR(net::WriteSecret(settings.secret_file));
  }
  if (settings.log_dir.empty()) settings.log_dir = folder.logs();
  if (settings.recovery_path.empty()) settings.recovery_path = folder.recovery();
  // Workers and other commands may have another working folder.
  if (!settings.secret_file.empty())
    settings.secret_file = std::filesystem::absolute(settings.secret_file);
  const Topology topology = Topology::FromConfig(settings).value();
  for (const std::string& path :
       {settings.log_dir, topology.checkpoint_folder(), topology.visualization_folder()}) {
    if (!path.empty()) GW_RETURN_IF_ERROR(NewSystemDisk()->MakeFolder(path));
  }
  return {};
}

// The scheduler, then the topology's processes, those with only servers first.
std::vector<Config> PlaceProcesses(const Config& scheduler) {
  std::vector<Config> processes = {scheduler};
  const Topology topology = Topology::FromConfig(scheduler).value();
  for (int process = 0; process < topology.num_processes(); ++process) {
    const std::vector<GroupMember> members = topology.MembersIn(process);
    Config& config = processes.emplace_back(scheduler);
    config.role = members.front().role;
    config.rank = topology.NodeOf(members.front())->rank;
    if (members.size() > 1 || !scheduler.endpoints.empty()) config.process = process;
  }
  std::ranges::stable_sort(processes, {}, &Config::role);
  return processes;
}

Result<int> RunJob(const RunOptions& options, Overrides flags, const CommandLine& command) {
  if (command.empty()) {
    return Fail(Code::kInvalidArgument,
                "give the workers' command after --, as in "
                "`gradwire run --workers 2 -- gradwire-train`");
  }
  for (const char* name : {"role", "rank", "node_id", "process", "hosts_scheduler", "port"}) {
    if (flags.contains(name)) {
      return Fail(Code::kInvalidArgument, "run sets ", name, " for each node itself; leave it out");
    }
  }
  const auto reserved = ReservePort();
  GW_RETURN_IF_ERROR(reserved);
  flags.emplace("role", "scheduler");
  flags.emplace("scheduler", StrCat("127.0.0.1:", reserved->port));
  // The secret's real path comes with the folder, which bad settings must leave untouched.
  Overrides defaults = {{"secret_file", "secret"}};
  if (options.max_restarts > 0) defaults.emplace("on_worker_loss", "wait");
  auto settings = ResolveSettings(flags, ProcessEnvironment(), defaults);
  GW_RETURN_IF_ERROR(settings);

  const auto folder = JobFolder::Claim(options.job_dir);
  GW_RETURN_IF_ERROR(folder);
  GW_RETURN_IF_ERROR(PrepareFolders(*folder, *settings));
  const Config scheduler = SchedulerOf(settings->config());
  GW_RETURN_IF_ERROR(folder->WriteSettings(scheduler));

  AddOwnFolderToPath();
  auto status = Supervise({.processes = PlaceProcesses(scheduler),
                           .command = command,
                           .max_restarts = options.max_restarts,
                           .folder = *folder});
  if (status.ok() && *status != 0) {
    Say("the logs are in " + scheduler.log_dir);
  } else if (options.job_dir.empty()) {
    GW_RETURN_IF_ERROR(NewSystemDisk()->Remove(folder->path()));
  }
  return status;
}

}  // namespace

void AddRunCommand(CLI::App& app, Action& chosen, const CommandLine& command_line) {
  CLI::App* command = app.add_subcommand(
      "run", "Run a whole job on this host: gradwire run [OPTIONS] -- COMMAND...");
  const auto options = std::make_shared<RunOptions>();
  command
      ->add_option("--job-dir", options->job_dir,
                   "The folder for logs and state. Default: a temporary one, kept after a failure")
      ->type_name("DIR");
  command->add_option("--max-restarts", options->max_restarts, "How often to restart each process")
      ->check(CLI::Range(0, 1'000'000).description(""))
      ->type_name("N");
  const auto flags = AddSettingFlags(command, {"workers", "servers", "replicas"});
  OnCommand(command, chosen, [=] { return RunJob(*options, *flags, command_line); });
}

}  // namespace gradwire::cli
