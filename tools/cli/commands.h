// The subcommands of `gradwire`, one a file.
#pragma once

#include <functional>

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

void AddConfigCommand(CLI::App& app, Action& chosen);
void AddTopologyCommand(CLI::App& app, Action& chosen);
void AddCheckpointCommand(CLI::App& app, Action& chosen);
void AddSecretCommand(CLI::App& app, Action& chosen);

}  // namespace gradwire::cli
