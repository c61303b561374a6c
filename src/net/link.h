#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/limits.h"
#include "net/poller.h"
#include "net/transport.h"

namespace gradwire::net {

// One end of a path that a connection has moved to from ZeroMQ. It carries the same messages, in
// order, and the thread that turns the loop reads and writes it. Transport and Receiver state the
// rules for memory.
class Link {
 public:
  enum class Progress : uint8_t { kIdle, kDelivered, kMalformed, kEnded };

  static constexpr size_t kFrames = 512;
  static constexpr size_t kMessageBytes = 2 * limits::kFrameBytes;

  virtual ~Link() = default;

  // From now on the link reports to `poller`, which must outlast it, under `token`.
  virtual void Open(Poller& poller, uint64_t token) = 0;
  // Tells the peer that this end has gone, and drops what is queued. Poll must not follow.
  virtual void Close() = 0;

  // Queues what cannot be written at once. A message that exceeds the limits ends the link.
  virtual void Send(const Frames& frames) = 0;
  virtual void Reclaim(Bytes memory) = 0;
  // Call this for each of the poller's events with the link's token.
  virtual void OnEvent(uint32_t events) = 0;
  // Writes what it can, and passes at most one message to `receiver`, which may close the link.
  virtual Progress Poll(ConnectionId connection, Receiver& receiver) = 0;
  // Whether Poll has work that no further event will announce.
  virtual bool HasWork() const = 0;

  // A link whose work appears in memory, with no event, returns that memory.
  virtual Poller::Memory* memory() { return nullptr; }
  // A link that can read while its transport waits returns the means to.
  virtual Poller::Likely* likely() { return nullptr; }
  // A link through a network returns how often in a row it has tried in vain to reach the peer's
  // host, or nothing if that host has all that was sent.
  virtual std::optional<int> FailedAttempts() const { return {}; }
};

}  // namespace gradwire::net
