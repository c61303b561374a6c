#include "net/host.h"

#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/descriptor.h"
#include "base/text.h"

namespace gradwire::net {
namespace {

Result<SocketAddress> GetAddressInfo(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) {
    return Fail(Code::kUnavailable, "cannot resolve ", Quote(address.host), ": ",
                InEnglish(::gai_strerror, error));
  }
  const addrinfo* best = found;
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = found;
  SocketAddress resolved{.size = best->ai_addrlen};
  std::memcpy(&resolved.storage, best->ai_addr, best->ai_addrlen);
  ::freeaddrinfo(found);
  return resolved;
}

}  // namespace

bool SocketAddress::loopback() const {
  const std::string digits = host();
  return digits == "::1" || digits.starts_with("127.") || digits.starts_with("::ffff:127.");
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> digits{};
  ::getnameinfo(get(), size, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
  return digits.data();
}

// The port is in the same place in both families.
uint16_t SocketAddress::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}

SocketAddress SocketAddress::WithPort(uint16_t port) const {
  SocketAddress changed = *this;
  reinterpret_cast<sockaddr_in*>(&changed.storage)->sin_port = htons(port);
  return changed;
}

Result<SocketAddress> Resolve(const Address& address) { return GetAddressInfo(address, 0); }

std::optional<SocketAddress> FromDigits(const Address& address) {
  const auto parsed = GetAddressInfo(address, AI_NUMERICHOST);
  return parsed.ok() ? std::optional(*parsed) : std::nullopt;
}

Result<SocketAddress> SourceAddressFor(const SocketAddress& peer) {
  const Descriptor fd(::socket(peer.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress source{.size = sizeof(sockaddr_storage)};
  if (!fd.valid() || ::connect(fd.get(), peer.get(), peer.size) != 0 ||
      ::getsockname(fd.get(), reinterpret_cast<sockaddr*>(&source.storage), &source.size) != 0) {
    return Fail(Code::kUnavailable, "no route to ", peer.host(), ": ", ErrnoText());
  }
  return source;
}

bool OnThisHost(const SocketAddress& address) {
  const auto source = SourceAddressFor(address);
  return address.loopback() || (source.ok() && source->host() == address.host());
}

std::string Hostname() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace gradwire::net
