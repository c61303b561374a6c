// What the scheduler and the servers that the command runs itself tell their supervisor.
#pragma once

#include <string_view>

namespace gradwire::cli {

// Under a supervisor, a stock process writes this to its report descriptor once the job has
// started, and then the text of its failure, if any, instead of printing it.
inline constexpr std::string_view kStartedReport = "started\n";
// The scheduler of a job that has ended well adds a line for each worker that the job dropped:
// this, and the worker's name.
inline constexpr std::string_view kDroppedReport = "dropped ";
inline constexpr const char* kReportFlag = "--report-fd";

}  // namespace gradwire::cli
