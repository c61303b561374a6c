// How a direct link's TCP connection is made, and how its ends recognize each other.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "net/host.h"
#include "net/poller.h"
#include "net/transport.h"

namespace gradwire::net {

// A ticket is random. The caller shows its first half, and the listener answers with the second.
inline constexpr size_t kTicketBytes = 32;

// A socket on which one half of a ticket is awaited. It reports to a poller until it is taken.
class Handshake {
 public:
  Handshake(Descriptor socket, Poller& poller, uint64_t token, uint32_t events);
  Handshake(const Handshake&) = delete;
  ~Handshake();

  int descriptor() const { return socket_.get(); }
  // Returns the half, or an empty text if some of it has yet to arrive.
  Result<std::string_view> Read();
  Status Write(std::string_view half) const;
  Descriptor Take();

 private:
  Descriptor socket_;
  Poller& poller_;
  std::string received_;
};

// The caller's side. Call Advance at once, and whenever the poller reports `token`.
class Dialer {
 public:
  Dialer(const SocketAddress& listener, std::string ticket, Poller& poller, uint64_t token);

  bool connected() const { return connected_; }
  // Returns the socket once the listener has shown its half, and an invalid one until then.
  Result<Descriptor> Advance();

 private:
  const std::string ticket_;
  Poller& poller_;
  const uint64_t token_;
  Handshake handshake_;
  Status failure_;
  bool connected_ = false;
};

// The listener's side. Its port is open only while a ticket is outstanding, so it never keeps that
// port from a node that starts later, and strangers seldom find it.
class Doorkeeper {
 public:
  using Admitted = std::function<void(ConnectionId, Descriptor)>;

  Doorkeeper(Poller& poller, uint64_t token) : poller_(poller), token_(token) {}
  Doorkeeper(const Doorkeeper&) = delete;
  ~Doorkeeper() { StopListening(); }

  // Opens `address` if it is closed, and returns a ticket for `connection`.
  Result<std::string> Issue(const SocketAddress& address, ConnectionId connection);
  // The port that is open, which may change once no ticket is outstanding.
  uint16_t port() const { return port_; }
  void Revoke(ConnectionId connection);
  // Call this whenever the poller reports `token`.
  void Advance(const Admitted& admitted);

 private:
  Status Listen(const SocketAddress& address);
  void StopListening();
  // Returns whether the visitor has yet to show its half.
  bool Examine(Handshake& visitor, const Admitted& admitted);

  Poller& poller_;
  const uint64_t token_;
  Descriptor listener_;
  uint16_t port_ = 0;
  std::map<ConnectionId, std::string> tickets_;
  std::list<Handshake> visitors_;  // The oldest is first.
};

}  // namespace gradwire::net
