#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <iostream>
#include <string_view>
#include <utility>

#include "base/standard_error.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "gradwire/log.h"
#include "gradwire/version.h"

namespace gradwire::cli {

void OnCommand(CLI::App* command, Action& chosen, Action action) {
  command->callback([&chosen, action = std::move(action)] { chosen = action; });
}

namespace {

using std::string_view_literals::operator""sv;

Result<int> Main(int argc, char** argv) {
  CLI::App app("Starts, inspects and resizes parameter-server jobs.", "gradwire");
  app.set_version_flag("--version", "gradwire " + std::string(Version()));
  app.require_subcommand(0, 1);

  CommandLine command_line;
  if (argc > 1 && (argv[1] == "run"sv || argv[1] == "exec"sv)) {
    char** const end = argv + argc;
    char** const mark = std::find(argv, end, "--"sv);
    if (mark != end) command_line.assign(mark + 1, end);
    argc = static_cast<int>(mark - argv);
  }

  Action chosen;
  AddRunCommand(app, chosen, command_line);
  AddExecCommand(app, chosen, command_line);
  AddStockCommands(app, chosen);
  AddStatusCommand(app, chosen);
  AddDrainCommand(app, chosen);
  AddScaleCommand(app, chosen);
  AddLogCommand(app, chosen);
  AddConfigCommand(app, chosen);
  AddTopologyCommand(app, chosen);
  AddCheckpointCommand(app, chosen);
  AddSecretCommand(app, chosen);

  constexpr int kUsageError = 2;
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (chosen) return chosen();
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace
}  // namespace gradwire::cli

int main(int argc, char** argv) {
  gradwire::ReserveStandardStreams();
  gradwire::DumpRecentMessagesOnSigusr1();
  try {
    const gradwire::Result<int> result = gradwire::cli::Main(argc, argv);
    if (result.ok()) return *result;
    gradwire::cli::Say(std::string(result.status().message()));
  } catch (const std::exception& error) {
    gradwire::cli::Say(error.what());
  }
  return 1;
}
