#pragma once

#include <string>

#include "gradwire/status.h"

namespace gradwire::cli {

// Writes a new secret that only its owner can read. Refuses to replace a file.
Status WriteSecret(const std::string& path);

}  // namespace gradwire::cli
