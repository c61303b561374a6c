#include "base/address.h"

#include <algorithm>

#include "base/text.h"

namespace gradwire {

Result<Address> Address::Parse(std::string_view text) {
  const auto refuse = [text](std::string_view cause) {
    return Fail(Code::kInvalidArgument, "the address ", Quote(text.substr(0, 300)), " ", cause);
  };
  if (text.find('/') != std::string_view::npos) return refuse("has a slash; write host:port");
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon + 1 == text.size() || text.ends_with(']')) {
    return refuse("has no port; write host:port");
  }

  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return refuse("needs brackets around its IPv6 host, as in [::1]:7000");
  }
  const bool plain = std::ranges::all_of(host, [](char c) {
    return IsAsciiLetter(c) || IsAsciiDigit(c) || c == '.' || c == '-' || c == '_' || c == ':' ||
           c == '%';
  });
  if (host.empty() || host.size() > 253 || !plain) {
    return refuse("has no valid host; write a name, an IPv4 address or [an IPv6 address]");
  }

  const uint16_t port = ParseDecimal<uint16_t>(text.substr(colon + 1)).value_or(0);
  if (port == 0) return refuse("needs a port from 1 to 65535");
  return Address{std::string(host), port};
}

std::string Address::ToString() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

}  // namespace gradwire
