#pragma once

#include <cstdint>
#include <string>

#include "base/address.h"
#include "base/clock.h"
#include "gradwire/buffer.h"
#include "gradwire/node_id.h"
#include "net/transport.h"
#include "schemas/frame_generated.h"

namespace gradwire::rpc {

using fb::Method;
using CallId = uint64_t;

// A request or a reply.
struct Message {
  Method method = Method::Message;
  std::string head;  // A few bytes that describe the payload. They are never split into pieces.
  Buffer payload;
  uint64_t trace = 0;
  // Later messages may overtake a payload of several chunks, unless this is set.
  bool ordered = false;
  // A request sets this if its caller only copies bytes out of the reply's payload and keeps no
  // part of it. The payload may then be memory that the peer can still change.
  bool borrows_reply = false;
};

struct Period {
  Time start;
  Time deadline;
};

// What an endpoint tells its peers about itself in every header.
struct Identity {
  uint64_t job = 0;
  NodeId id;
  uint64_t incarnation = 0;
};

// A node that an endpoint calls.
struct Peer {
  std::string name;
  Address address;
  uint64_t incarnation = net::kControl;
};

// Where a request came from, and so where its reply goes.
struct Origin {
  NodeId sender;
  uint64_t incarnation = 0;
  Time deadline = kNever;
  uint64_t trace = 0;
  net::ConnectionId connection = 0;
  CallId call = 0;
  Method method = Method::Message;
  uint64_t held_bytes = 0;  // The memory that is charged to the sender until the reply.
};

}  // namespace gradwire::rpc
