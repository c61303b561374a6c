#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "cli/commands.h"
#include "settings/settings.h"

namespace gradwire::cli {

// Gives `command` --config and a flag for every setting. Its help lists only the settings in
// `shown`. Parsing the command line fills the result.
std::shared_ptr<Overrides> AddSettingFlags(CLI::App* command,
                                           std::initializer_list<std::string_view> shown);

// The same, and --job-dir, for a command that finds a running job. Parsing fills what the result
// resolves: the flags win, then the job's own settings, then the environment.
std::function<Result<Config>()> AddJobFlags(CLI::App* command, Role role,
                                            std::initializer_list<std::string_view> shown);

}  // namespace gradwire::cli
