#pragma once

#include <memory>

#include "net/poller.h"
#include "net/zmq/zmq_network.h"

namespace gradwire::net {

// A ROUTER that listens and a DEALER for each connection, over TCP or inproc://.
std::unique_ptr<Transport> NewZmqTransport(std::shared_ptr<ZmqNetwork> network,
                                           std::shared_ptr<Poller> poller, Logger& log);

}  // namespace gradwire::net
