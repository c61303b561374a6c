#pragma once

#include <memory>

#include "base/log.h"
#include "net/network.h"
#include "net/poller.h"
#include "net/sockets.h"

namespace gradwire::net {

// Wraps `sockets`, which must wait on `poller`, and moves each connection to a link if both ends
// can. They agree over the connection, which has checked the secret, or else keep using it.
std::unique_ptr<Transport> NewLinkTransport(std::unique_ptr<Sockets> sockets,
                                            std::shared_ptr<Poller> poller, LinkPolicy policy,
                                            bool share_memory, Logger& log);

}  // namespace gradwire::net
