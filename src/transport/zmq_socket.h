// Whole messages on a ZeroMQ socket. cppzmq's own helpers assert when a pipe dies in mid-message,
// and throw on EINTR.
#pragma once

#include <cstdint>
#include <string_view>
#include <zmq.hpp>

#include "transport/transport.h"

namespace gradwire::transport {

enum class Blocking : uint8_t { kNo, kYes };

// Never blocks. On a ROUTER, `routing_id` goes first. False if any frame was refused.
bool SendFrames(zmq::socket_t& socket, const Frames& frames, std::string_view routing_id = {});

// Appends the next message's frames, aligned; false if there is none. If `source` is not null, the
// first frame goes there instead.
bool ReceiveFrames(zmq::socket_t& socket, Frames& frames, Blocking blocking,
                   zmq::message_t* source = nullptr);

}  // namespace gradwire::transport
