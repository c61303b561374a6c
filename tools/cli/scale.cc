#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/job_folder.h"
#include "cli/setting_flags.h"
#include "gradwire/admin.h"

namespace gradwire::cli {
namespace {

// By rank, without those that are on their way out.
std::vector<NodeId> StayingServers(const JobStatus& status) {
  std::vector<NodeId> servers;
  for (const NodeInfo& node : status.nodes) {
    if (node.id.role == Role::kServer && node.alive && node.state != "draining") {
      servers.push_back(node.id);
    }
  }
  return servers;
}

// Waits until the job has started and has these servers, and no partition is on the move. The limit
// is for the servers to appear, since a move takes as long as the tables are large.
Result<JobStatus> WaitUntilSettled(Admin& admin, const std::vector<NodeId>& servers,
                                   Duration limit) {
  const SystemClock system_clock;
  const RunningClock clock(system_clock, std::chrono::seconds(1));
  const Time deadline = Later(clock.Now(), limit);
  while (true) {
    auto status = admin.GetStatus();
    GW_RETURN_IF_ERROR(status);
    if (status->state == ClusterState::kExit) {
      return Fail(Code::kAborted, "the job has ended", status->failure.empty() ? "" : ": ",
                  status->failure);
    }
    size_t present = 0;
    for (const NodeInfo& node : status->nodes) {
      if (std::ranges::count(servers, node.id) == 0) continue;
      if (node.state == "dead" || node.state == "left" || node.state == "draining") {
        return Fail(Code::kAborted, node.id, " is gone (", node.state,
                    ") before the resize is done; see `gradwire log why`, and scale again");
      }
      ++present;
    }
    if (present == servers.size() && status->state != ClusterState::kStarting) {
      if (status->state != ClusterState::kScaling) return status;
    } else if (clock.Now() >= deadline) {
      return Fail(Code::kDeadlineExceeded, "after ", FormatDuration(limit), " the job has ",
                  present, " servers and its state is ", ToString(status->state),
                  "; see `gradwire status`");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

Result<int> Scale(const Config& config, const std::string& job_dir) {
  const auto admin = Admin::Connect(config);
  GW_RETURN_IF_ERROR(admin);
  const auto status = WaitUntilSettled(**admin, {}, config.start_timeout);
  GW_RETURN_IF_ERROR(status);

  // A rank is never used twice, so that a name in the logs means one server.
  int rank = 0;
  for (const NodeInfo& node : status->nodes) {
    if (node.id.role == Role::kServer) rank = node.id.rank + 1;
  }
  std::vector<NodeId> servers = StayingServers(*status);
  for (; std::ssize(servers) < config.servers; ++rank) {
    GW_RETURN_IF_ERROR(JobFolder::RequestServer(job_dir, rank));
    servers.push_back({Role::kServer, rank});
  }
  for (; std::ssize(servers) > config.servers; servers.pop_back()) {
    GW_RETURN_IF_ERROR((*admin)->Drain(servers.back()));
  }
  const auto settled = WaitUntilSettled(**admin, servers, config.start_timeout);
  GW_RETURN_IF_ERROR(settled);
  std::cout << "servers: " << Join(StayingServers(*settled)) << '\n';
  return 0;
}

}  // namespace

void AddScaleCommand(CLI::App& app, Action& chosen) {
  CLI::App* command =
      app.add_subcommand("scale", "Add or drain servers of a job under `gradwire run`");
  const auto resolve = AddJobFlags(command, Role::kWorker, {"servers"});
  const CLI::Option* job_dir = command->get_option("--job-dir")->required();
  command->get_option("--servers")->description("How many servers the job should have")->required();
  OnCommand(command, chosen, [=]() -> Result<int> {
    const auto config = resolve();
    GW_RETURN_IF_ERROR(config);
    if (config->servers == 0) return Fail(Code::kInvalidArgument, "--servers must be at least 1");
    return Scale(*config, job_dir->as<std::string>());
  });
}

}  // namespace gradwire::cli
