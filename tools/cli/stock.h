// The scheduler and the servers that the command runs itself.
#pragma once

#include <string_view>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire::cli {

// Under a supervisor, a stock process writes this to its report descriptor once the job has
// started, and then the text of its failure, if any, instead of printing it.
inline constexpr std::string_view kStartedReport = "started\n";
// The scheduler of a job that has ended well adds a line for each worker that the job dropped:
// this, and the worker's name.
inline constexpr std::string_view kDroppedReport = "dropped ";
inline constexpr const char* kReportFlag = "--report-fd";

// Runs the nodes from Start to Finish and gives the exit status. SIGTERM makes each leave.
Result<int> RunStockNodes(const std::vector<Config>& configs, int report_fd = -1);

}  // namespace gradwire::cli
