#pragma once

#include <string_view>

namespace gradwire {

// The release of the library that this program runs with, as "MAJOR.MINOR.PATCH".
std::string_view Version();

}  // namespace gradwire
