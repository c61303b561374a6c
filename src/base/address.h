#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

struct Address {
  std::string host;  // A name, or an IP address without brackets.
  uint16_t port = 0;

  // Takes `name:port`, `1.2.3.4:port` and `[::1]:port`.
  static Result<Address> Parse(std::string_view text);
  std::string ToString() const;
  friend bool operator==(const Address&, const Address&) = default;
};

}  // namespace gradwire
