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
  std::string head;  // Small, and never split.
  Buffer payload;
  uint64_t trace = 0;
  // Later messages may overtake a payload of several chunks, unless this is set.
  bool ordered = false;
  // In a request: the caller only copies bytes out of the reply's payload, and keeps no part of it.
  // The payload may then be memory that the peer can still change.
  bool borrows_reply = false;
};

struct Period {
  Time start;
  Time deadline;
};

// Who an endpoint is.
struct Identity {
  uint64_t job = 0;
  NodeId id;
  uint64_t incarnation = 0;
};

// Whom it calls.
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
  uint64_t held_bytes = 0;
};

}  // namespace gradwire::rpc
