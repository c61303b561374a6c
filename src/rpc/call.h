#pragma once

#include <cstdint>
#include <span>

#include "rpc/alarm.h"
#include "rpc/message.h"
#include "rpc/tracer.h"

namespace gradwire::rpc {

class Endpoint;

// What a caller knows of the payload of its reply.
struct ExpectedReply {
  uint32_t bytes = 0;  // This counts against the window, so that there is room for the reply.
  // The caller only copies bytes out and keeps no part of the payload, which may then be lent.
  bool borrowed = false;
  // A link may read a borrowed payload of exactly this size straight into this memory.
  std::span<std::byte> place;
};

// The record of one attempt at a call: its deadline, its completion and where its reply goes. The
// caller derives from it and keeps it, so an Endpoint allocates nothing for a call. Destroying a
// pending call abandons it, and only the owner of its loop may do that.
class Call : private Alarm {
 public:
  Call() = default;
  Call(const Call&) = delete;
  ~Call() override {
    if (pending()) Abandon();
  }

  bool pending() const { return endpoint_ != nullptr; }
  CallId id() const { return id_; }
  Time started() const { return started_; }
  const CallTag& tag() const { return tag_; }

  // Completes the call with `cause`, if it is pending.
  void Cancel(const Status& cause);
  // The call goes on without its lent payload and without the place for its reply.
  void Reclaim();

 protected:
  ExpectedReply expected_;  // Set this before the call starts.

 private:
  friend class Endpoint;
  friend class Tracker;

  // This runs once, unless the call is abandoned, and never inside Endpoint::Start. It may destroy
  // the call. An error from the connection names the peer, and one from a handler is passed on.
  virtual void OnDone(Result<Message>&& reply) = 0;
  void OnDue() override;
  void Abandon();

  Endpoint* endpoint_ = nullptr;
  CallId id_ = 0;
  net::ConnectionId connection_ = 0;
  Time started_;
  Bytes lent_;  // The request's payload, if that is lent.
  CallTag tag_;
};

}  // namespace gradwire::rpc
