#pragma once

#include <memory>

#include "transport/zmq_network.h"

namespace gradwire::transport {

// A ROUTER that listens and a DEALER for each connection, over TCP or inproc://.
Result<std::unique_ptr<Transport>> NewZmqTransport(std::shared_ptr<ZmqNetwork> network,
                                                   Logger& log);

}  // namespace gradwire::transport
