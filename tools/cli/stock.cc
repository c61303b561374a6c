#include "cli/stock.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/text.h"
#include "bench/probes.h"
#include "cli/commands.h"
#include "cli/http_server.h"
#include "cli/setting_flags.h"
#include "node/runtime.h"
#include "process/node_group.h"
#include "process/stop_signals.h"
#include "settings/placement.h"

namespace gradwire::cli {
namespace {

bool Report(int fd, std::string_view text) {
  return fd >= 0 && ::write(fd, text.data(), text.size()) > 0;
}

void ReportDropped(const cluster::View& view, int fd) {
  for (const auto& [id, member] : view.members) {
    if (member.standing == cluster::Standing::Left && !cluster::LeftFreely(member)) {
      Report(fd, StrCat(kDroppedReport, id, "\n"));
    }
  }
}

// A launcher's SIGKILL, which may follow at once, goes to the task's process group. Outside it, the
// supervisor decides whether this process may finish its save.
bool LeaveProcessGroup(int /*signal*/) {
  ::setpgid(0, 0);
  return false;
}

Status Serve(internal::NodeGroup& group, int report_fd) {
  HttpServer http(group.Nodes());
  GW_RETURN_IF_ERROR(http.Start());
  Node& first = *group.Nodes().front();
  internal::NodeRole& role = internal::Runtime::Of(first).role();
  const bool reports_drops = report_fd >= 0 && first.role() == Role::kScheduler &&
                             first.config().on_worker_loss == WorkerLoss::kDrop;
  std::optional<internal::StopSignals> shelter;
  GW_RETURN_IF_ERROR(group.Run([&](const Node& node) {
    if (&node != &first) return Status();
    if (report_fd >= 0) shelter.emplace(internal::StopSignals::Listeners{LeaveProcessGroup});
    Report(report_fd, kStartedReport);
    // A node follows the workers of high rank only once it has asked for them.
    if (reports_drops) role.WholeMembership();
    return Status();
  }));
  if (reports_drops) ReportDropped(role.WholeMembership()->view, report_fd);
  return {};
}

// Gives the exit status. A supervisor is told of a failure, which is otherwise for main to print.
Result<int> RunStockNodes(const std::vector<Config>& configs, int report_fd) {
  // Past `ulimit -f`, a write or the making of shared memory then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const auto group = internal::NodeGroup::Of(configs, bench::AnswerProbes);
  const Status status = group.ok() ? Serve(**group, report_fd) : group.status();
  if (status.ok()) return 0;
  if (Report(report_fd, status.message())) return 1;
  return status;
}

void AddStockCommand(CLI::App* command, Action& chosen, Role role) {
  const auto report_fd = std::make_shared<int>(-1);
  command->add_option(kReportFlag, *report_fd)->group("");
  const auto resolve = AddJobFlags(command, role,
                                   {"scheduler", "workers", "servers", "replicas", "secret_file",
                                    "bind_host", "log_dir", "http_port"});
  OnCommand(command, chosen, [=]() -> Result<int> {
    const auto config = resolve();
    GW_RETURN_IF_ERROR(config);
    const auto nodes = NodesOfProcess(*config);
    GW_RETURN_IF_ERROR(nodes);
    if (nodes->front().role != role) {
      return Fail(Code::kInvalidArgument, "process ", config->process.value_or(0),
                  " of the topology has workers; start it with `gradwire exec`");
    }
    return RunStockNodes(*nodes, *report_fd);
  });
}

}  // namespace

void AddStockCommands(CLI::App& app, Action& chosen) {
  AddStockCommand(app.add_subcommand("scheduler", "Run a job's scheduler"), chosen,
                  Role::kScheduler);
  AddStockCommand(app.add_subcommand("server", "Run a stock server, or add one to a running job"),
                  chosen, Role::kServer);
}

}  // namespace gradwire::cli
