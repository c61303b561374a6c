// The subcommands of `gradwire`, one a file.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradwire/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own name.
class App;
}

namespace gradwire::cli {

// Does a command's work, once its flags are parsed. Gives the exit status, or an error for main to
// print.
using Action = std::function<Result<int>()>;

// Makes `action` the `chosen` one if the command line names `command`.
void OnCommand(CLI::App* command, Action& chosen, Action action);

// The words after `--`, which no flag parser may touch.
using CommandLine = std::vector<std::string>;

void AddRunCommand(CLI::App& app, Action& chosen, const CommandLine& command_line);
void AddExecCommand(CLI::App& app, Action& chosen, const CommandLine& command_line);
void AddStockCommands(CLI::App& app, Action& chosen);  // scheduler and server.
void AddStatusCommand(CLI::App& app, Action& chosen);
void AddDrainCommand(CLI::App& app, Action& chosen);
void AddScaleCommand(CLI::App& app, Action& chosen);
void AddLogCommand(CLI::App& app, Action& chosen);
void AddConfigCommand(CLI::App& app, Action& chosen);
void AddTopologyCommand(CLI::App& app, Action& chosen);
void AddCheckpointCommand(CLI::App& app, Action& chosen);
void AddSecretCommand(CLI::App& app, Action& chosen);

}  // namespace gradwire::cli
