#pragma once

#include <memory>

#include "transport/poller.h"
#include "transport/zmq_network.h"

namespace gradwire::transport {

// A ROUTER that listens and a DEALER for each connection, over TCP or inproc://.
std::unique_ptr<Transport> NewZmqTransport(std::shared_ptr<ZmqNetwork> network,
                                           std::shared_ptr<Poller> poller, Logger& log);

}  // namespace gradwire::transport
