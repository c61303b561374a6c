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
  std::string host() const;  // Returns the numeric form, such as "10.0.0.1".
  uint16_t port() const;
  SocketAddress WithPort(uint16_t port) const;
};

// Looks up a host, and prefers IPv4. It blocks, but ZeroMQ's own look-up would block its I/O
// thread. It fails with kUnavailable, since a name may appear later.
Result<SocketAddress> Resolve(const Address& address);

// Parses a numeric address without blocking. Returns nothing if the host is a name.
std::optional<SocketAddress> FromDigits(const Address& address);

// Returns the address from which this host would reach `peer`. It sends no packet.
Result<SocketAddress> SourceAddressFor(const SocketAddress& peer);

// Whether the address is one of this network namespace's own.
bool OnThisHost(const SocketAddress& address);

std::string Hostname();

}  // namespace gradwire::net
