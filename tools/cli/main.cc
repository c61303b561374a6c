#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <utility>

#include "cli/commands.h"

namespace gradwire::cli {

void OnCommand(CLI::App* command, Action& chosen, Action action) {
  command->callback([&chosen, action = std::move(action)] { chosen = action; });
}

namespace {

Result<int> Main(int argc, char** argv) {
  CLI::App app("Starts, inspects and resizes parameter-server jobs.", "gradwire");
  app.set_version_flag("--version", "gradwire " GRADWIRE_VERSION);
  app.require_subcommand(0, 1);

  Action chosen;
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
  try {
    const gradwire::Result<int> result = gradwire::cli::Main(argc, argv);
    if (result.ok()) return *result;
    std::cerr << "gradwire: " << result.status().message() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "gradwire: " << error.what() << '\n';
  }
  return 1;
}
