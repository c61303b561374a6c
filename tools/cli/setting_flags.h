#pragma once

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

}  // namespace gradwire::cli
