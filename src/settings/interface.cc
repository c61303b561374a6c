#include "settings/interface.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <memory>
#include <set>

#include "base/text.h"
#include "settings/values.h"

namespace gradwire {

Result<std::string> InterfaceAddress(std::string_view name, bool prefer_ipv6) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0)
    return Fail(Code::kIoError, "cannot list interfaces: ", ErrnoText());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);

  std::set<std::string> usable;
  std::string other_family;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const bool ipv6 = entry->ifa_addr->sa_family == AF_INET6;
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(entry->ifa_addr, ipv6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in),
                      text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    std::string host = text.data();
    // A link-local address carries a zone that means nothing on another host.
    if (host.find('%') != std::string::npos) continue;
    usable.insert(entry->ifa_name);
    if (name != entry->ifa_name) continue;
    if (ipv6 == prefer_ipv6) return host;
    if (other_family.empty()) other_family = host;
  }
  if (!other_family.empty()) return other_family;
  return Invalid("this host has no interface ", Excerpt(name), " with an address; it has ",
                 Join(usable));
}

}  // namespace gradwire
