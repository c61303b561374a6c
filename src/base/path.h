// Paths as people type them.
#pragma once

#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

// The absolute form of `path`, with `~` and `~user` expanded, and with no `.`, doubled slash or
// trailing slash. It keeps `..`, whose meaning depends on links. The path need not exist.
// An empty path, a NUL byte, an unknown user and a URL give kInvalidArgument.
Result<std::string> ResolveFolder(std::string_view path);

}  // namespace gradwire
