// The calls on a ZeroMQ socket that a signal can interrupt. cppzmq's own helpers throw on EINTR,
// and assert when a pipe dies in mid-message.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <zmq.hpp>

#include "base/text.h"
#include "net/transport.h"

namespace gradwire::net {

enum class Blocking : uint8_t { kNo, kYes };

inline std::string ErrorText(const zmq::error_t& error) {
  return InEnglish(zmq_strerror, error.num());
}

// These three throw zmq::error_t.
void BindSocket(zmq::socket_t& socket, const std::string& endpoint);
void ConnectSocket(zmq::socket_t& socket, const std::string& endpoint);
void MonitorSocket(zmq::socket_t& socket, const std::string& name, int events);

// Never blocks. On a ROUTER, `routing_id` goes first. Returns false if any frame was refused.
bool SendFrames(zmq::socket_t& socket, const Frames& frames, std::string_view routing_id = {});

// ZeroMQ allocates each frame that it receives, and glibc gives the free top of a heap back to the
// kernel, so a stream of large frames would fault its pages in again and again. Holding the highest
// frame in each of a few heaps keeps the memory below it mapped, without tuning the host's malloc.
using PinnedFrames = std::array<zmq::message_t, 3>;

// Appends the next message's frames, aligned to 8 bytes, or returns false if there is none. If
// `source` is not null, the first frame goes there instead.
bool ReceiveFrames(zmq::socket_t& socket, Frames& frames, Blocking blocking,
                   zmq::message_t* source = nullptr, PinnedFrames* pinned = nullptr);

}  // namespace gradwire::net
