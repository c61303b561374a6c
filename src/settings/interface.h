#pragma once

#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

// The address of one of this host's network interfaces: of the preferred family if it has one.
Result<std::string> InterfaceAddress(std::string_view name, bool prefer_ipv6);

}  // namespace gradwire
