// Names and addresses of this host and others.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "base/address.h"
#include "gradwire/status.h"

namespace gradwire::net {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  bool ipv6() const { return storage.ss_family == AF_INET6; }
  bool loopback() const;
  std::string host() const;  // In digits.
};

// Prefers IPv4 where a name has both. Blocks while a name is looked up, which ZeroMQ would do on
// its I/O thread. Fails with kUnavailable, since a name may appear later.
Result<SocketAddress> Resolve(const Address& address);

// Never blocks. Gives nothing if the host is a name.
std::optional<SocketAddress> FromDigits(const Address& address);

// The address that this host would reach `peer` from. Sends nothing.
Result<SocketAddress> SourceAddressFor(const SocketAddress& peer);

// Whether the address is one of this network namespace's own.
bool OnThisHost(const SocketAddress& address);

std::string Hostname();

}  // namespace gradwire::net
