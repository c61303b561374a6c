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

// Wraps `sockets`, which must wait on `poller`, and moves each connection to shared memory if both
// ends can. They agree over the connection, which has checked the secret, or else keep using it.
std::unique_ptr<Transport> NewSharedMemoryTransport(std::unique_ptr<Transport> sockets,
                                                    std::shared_ptr<Poller> poller,
                                                    SharingPolicy policy, Logger& log);

}  // namespace gradwire::net
