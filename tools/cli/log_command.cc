#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/log/reports.h"
#include "cli/setting_flags.h"
#include "gradwire/admin.h"

namespace gradwire::cli {
namespace {

using LogReport = std::function<Status(logs::LogFolder&, std::ostream&)>;

// Adds DIR, so call it after any other positional argument.
void OnLogFolder(CLI::App* command, Action& chosen, const LogReport& report,
                 const CLI::Option* follow = nullptr) {
  const CLI::Option* path = command->add_option("DIR")
                                ->description("A job folder, a folder of logs, or one file")
                                ->required();
  const CLI::Option* output =
      command->add_option("-o,--output")->description("Write to this file")->type_name("FILE");
  OnCommand(command, chosen, [=]() -> Result<int> {
    auto folder =
        logs::LogFolder::Open(path->as<std::string>(), follow != nullptr && !follow->empty());
    GW_RETURN_IF_ERROR(folder);
    std::ofstream file;
    if (!output->empty()) file.open(output->as<std::string>());
    std::ostream& out = output->empty() ? std::cout : file;
    if (out) GW_RETURN_IF_ERROR(report(*folder, out));
    if (out.flush()) return 0;
    return Fail(Code::kIoError, "cannot write ",
                output->empty() ? "the output" : output->as<std::string>(), ": ", ErrnoText());
  });
}

void AddJsonReport(CLI::App* command, Action& chosen,
                   Status (*print)(const logs::LogFolder&, bool, std::ostream&)) {
  const CLI::Option* json = command->add_flag("--json")->description("Print one JSON object");
  OnLogFolder(command, chosen, [=](const logs::LogFolder& folder, std::ostream& out) {
    return print(folder, !json->empty(), out);
  });
}

void AddMerge(CLI::App* command, Action& chosen) {
  const auto options = std::make_shared<logs::MergeOptions>();
  const auto add_list = [command](const char* flag, auto& list, const char* help) {
    command->add_option(flag, list, help)->delimiter(',')->allow_extra_args(false);
  };
  add_list("--node", options->nodes, "Only these nodes or roles, such as worker/3,server");
  add_list("--event", options->events, "Only these events, such as wait,node_died");
  // In the order of LogLevel.
  const std::vector<std::string> levels = {"debug", "info", "warning", "error"};
  const CLI::Option* level = command->add_option("--level")
                                 ->description("Only this level and above")
                                 ->transform(CLI::IsMember(levels, CLI::ignore_case));
  command->add_option("--since", options->since,
                      "From this time in UTC, or this long before the logs end, such as 5m");
  command->add_option("--until", options->until, "Up to this time, written in the same way");
  const CLI::Option* follow =
      command->add_flag("-f,--follow", options->follow, "Go on printing as the logs grow");
  const LogReport report = [=](logs::LogFolder& folder, std::ostream& out) {
    if (!level->empty()) {
      const auto found = std::ranges::find(levels, level->as<std::string>());
      options->level = static_cast<LogLevel>(found - levels.begin());
    }
    return logs::PrintMerged(folder, *options, out);
  };
  OnLogFolder(command, chosen, report, follow);
}

// Adds DIR too. `order` gives what to print.
void OnRunningJob(CLI::App* command, Action& chosen,
                  const std::function<Result<std::string>(Admin&, const Config&)>& order) {
  CLI::Option* path = command->add_option("DIR")->description("The same as --job-dir");
  const auto resolve = AddJobFlags(command, Role::kWorker, {"scheduler", "secret_file"});
  OnCommand(command, chosen, [=]() -> Result<int> {
    if (!path->empty()) command->get_option("--job-dir")->add_result(path->as<std::string>());
    const auto config = resolve();
    GW_RETURN_IF_ERROR(config);
    const auto admin = Admin::Connect(*config);
    GW_RETURN_IF_ERROR(admin);
    const auto said = order(**admin, *config);
    GW_RETURN_IF_ERROR(said);
    std::cout << *said << '\n';
    return 0;
  });
}

void AddLevel(CLI::App* command, Action& chosen) {
  const CLI::Option* level =
      command->add_option("LEVEL")
          ->description("0 is quiet, 1 adds users' requests and steps, 2 the library's requests")
          ->check(CLI::Range(0, 9))
          ->required();
  const CLI::Option* sample = command->add_option("--sample")
                                  ->description("Log one request or step in this many")
                                  ->check(CLI::Range(1, std::numeric_limits<int>::max()))
                                  ->type_name("N");
  OnRunningJob(command, chosen, [=](Admin& admin, const Config& config) -> Result<std::string> {
    const int one_in = sample->empty() ? config.log_sample : sample->as<int>();
    GW_RETURN_IF_ERROR(admin.SetVerbosity(level->as<int>(), one_in));
    return StrCat("the job's verbosity is now ", level->as<int>(),
                  one_in > 1 ? StrCat(", for one request in ", one_in) : "");
  });
}

}  // namespace

void AddLogCommand(CLI::App& app, Action& chosen) {
  CLI::App* log = app.add_subcommand("log", "Debug a job from its logs")->require_subcommand(1);
  AddJsonReport(log->add_subcommand("why", "Say why a job failed or hangs"), chosen,
                logs::PrintWhy);
  AddMerge(log->add_subcommand("merge", "Print one timeline, on the scheduler's clock"), chosen);

  CLI::App* request = log->add_subcommand("request", "Show one request's path");
  const CLI::Option* id =
      request->add_option("ID")->description("The number after request= in a line")->required();
  OnLogFolder(request, chosen, [id](const logs::LogFolder& folder, std::ostream& out) {
    return logs::PrintRequest(folder, id->as<std::string>(), out);
  });
  OnLogFolder(log->add_subcommand("trace", "Print Chrome trace JSON, for Perfetto"), chosen,
              logs::PrintTrace);
  AddJsonReport(log->add_subcommand("stats", "Show latency, traffic, skew and stragglers"), chosen,
                logs::PrintStats);

  AddLevel(log->add_subcommand("level", "Change a running job's verbosity"), chosen);
  OnRunningJob(log->add_subcommand("dump", "Have a running job's nodes log their recent messages"),
               chosen, [](Admin& admin, const Config&) -> Result<std::string> {
                 GW_RETURN_IF_ERROR(admin.DumpRecentMessages());
                 return std::string("each node is writing its recent messages to its log");
               });
}

}  // namespace gradwire::cli
