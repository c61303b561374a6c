#pragma once

#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

// The address of the network interface `name`, in the preferred family if it has such an address.
Result<std::string> InterfaceAddress(std::string_view name, bool prefer_ipv6);

}  // namespace gradwire
