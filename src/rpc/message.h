#pragma once

#include <cstdint>
#include <string>

#include "base/address.h"
#include "base/clock.h"
#include "base/recycler.h"
#include "gradwire/buffer.h"
#include "gradwire/node_id.h"
#include "net/transport.h"
#include "schemas/frame_generated.h"

namespace gradwire::rpc {

using fb::Method;
using CallId = uint64_t;

using Head = PooledString;

// A request or a reply.
struct Message {
  Method method = Method::Message;
  Head head;       // A few bytes that describe the payload. They are never split into pieces.
  Buffer payload;  // That of a request may be lent until its call completes or is reclaimed.
  uint64_t trace = 0;
  // Later messages may overtake a payload of several chunks, unless this is set.
  bool ordered = false;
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
