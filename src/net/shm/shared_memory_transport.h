#pragma once

#include <functional>
#include <memory>

#include "base/log.h"
#include "net/poller.h"
#include "net/transport.h"

namespace gradwire::net {

struct SharingPolicy {
  // Whether a connection is worth an invitation.
  std::function<bool(const Address&, Audience)> invites;
  bool accepts = false;
};

// Moves a connection of `sockets` to shared memory if both ends can. They agree on it over that
// connection, which has checked the secret, and keep to it otherwise. `sockets` waits on `poller`.
std::unique_ptr<Transport> NewSharedMemoryTransport(std::unique_ptr<Transport> sockets,
                                                    std::shared_ptr<Poller> poller,
                                                    SharingPolicy policy, Logger& log);

}  // namespace gradwire::net
