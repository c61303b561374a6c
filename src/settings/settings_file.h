#pragma once

#include <string>

#include "settings/settings.h"

namespace gradwire {

// The values in the JSON file at `path`, which may be a pipe.
Result<Overrides> ReadSettingsFile(const std::string& path);

}  // namespace gradwire
