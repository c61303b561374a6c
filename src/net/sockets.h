#pragma once

#include <optional>

#include "net/host.h"
#include "net/transport.h"

namespace gradwire::net {

// The transport on which every connection begins.
class Sockets : public Transport {
 public:
  // Returns the address that a connection was made to, once a name has been looked up.
  virtual std::optional<SocketAddress> PeerOf(ConnectionId connection) const = 0;
  // Returns whether a connection that Connect made stays within the process.
  virtual bool IsInProcess(ConnectionId connection) const = 0;
};

}  // namespace gradwire::net
