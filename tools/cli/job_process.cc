#include "cli/job_process.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/text.h"
#include "cli/stock.h"
#include "settings/placement.h"

namespace gradwire::cli {

JobProcess::JobProcess(Config config, bool shares_http_port) : config_(std::move(config)) {
  const std::vector<Config> nodes = NodesOfProcess(config_).value();
  for (const Config& node : nodes) {
    nodes_.push_back(node.rank ? NodeId{node.role, *node.rank}.ToString()
                               : StrCat(ToString(node.role)));
    if (node.role == Role::kWorker) workers_.push_back(nodes_.back());
    holds_servers_ |= node.role == Role::kServer;
  }
  if (shares_http_port && config_.http_port != 0 && role() == Role::kServer) {
    config_.http_port += 1 + nodes.front().rank.value_or(0);
  }
}

bool JobProcess::WorkersAreAmong(const std::set<std::string>& names) const {
  return !workers_.empty() &&
         std::ranges::all_of(workers_, [&](const auto& name) { return names.contains(name); });
}

Status JobProcess::Start(const Keeper& keeper, const CommandLine& command,
                         const Environment& environment, bool reads_input) {
  CommandLine words = command;
  Keeper::Options options{.reads_input = reads_input, .writes_output = true};
  Descriptor report_end;
  if (role() != Role::kWorker) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      return Fail(Code::kResourceExhausted, "cannot start ", name(), ": ", ErrnoText());
    }
    report_fd_ = Descriptor(ends[0]);
    report_end = Descriptor(ends[1]);
    report_.clear();
    words = {OwnExecutable(), StrCat(ToString(role())), kReportFlag, StrCat(ends[1])};
    options = {.inherited_fd = ends[1]};
  }
  const auto pid = keeper.Spawn(words, WithSettings(environment, config_), options);
  GW_RETURN_IF_ERROR(pid.status().WithContext(name()));
  pid_ = *pid;
  return {};
}

void JobProcess::Signal(int signal) const {
  if (running()) ::kill(pid_, signal);
}

void JobProcess::Relay(const Keeper::Signal& signal) const {
  if (!signal.reached_all) Signal(signal.number);
  // A stopped process could not do its part of the save.
  if (signal.asks_to_stop()) Signal(SIGCONT);
}

bool JobProcess::SawStart() {
  report_ += ReadAvailable(report_fd_);
  if (report_.starts_with(kStartedReport)) {
    report_.erase(0, kStartedReport.size());
    saw_start_ = true;
  }
  return saw_start_;
}

Death JobProcess::Reaped(int wait_status) {
  SawStart();
  while (report_.starts_with(kDroppedReport) && report_.find('\n') != std::string::npos) {
    const size_t end = report_.find('\n');
    dropped_workers_.insert(report_.substr(kDroppedReport.size(), end - kDroppedReport.size()));
    report_.erase(0, end + 1);
  }
  report_fd_ = Descriptor();
  return {StrCat(name(), " (pid ", std::exchange(pid_, 0), ") ", DescribeExit(wait_status),
                 report_.empty() ? "" : ": ", report_),
          ShellStatus(wait_status)};
}

}  // namespace gradwire::cli
