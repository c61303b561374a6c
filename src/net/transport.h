// Moves multi-frame messages between nodes, and knows nothing of their contents.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/address.h"
#include "base/buffers.h"
#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire::net {

using Frames = std::vector<Buffer>;

// Returns frames that stay valid, for a transport that keeps a message.
inline Frames Owned(Frames frames) {
  for (Buffer& frame : frames) Own(frame);
  return frames;
}

// A Transport never reuses an id. The ids of connections that it accepted have kAccepted set.
using ConnectionId = uint64_t;
inline constexpr ConnectionId kAccepted = uint64_t{1} << 63;
// An accepted connection has this bit too if its caller has shown only a read-only secret.
inline constexpr ConnectionId kReadOnly = uint64_t{1} << 60;

// The incarnation of the node that listens, which a data connection's token is bound to. Control
// connections, whose callers cannot know one, use kControl and are encrypted if there is a secret.
using Audience = uint64_t;
inline constexpr Audience kControl = 0;

enum class Reach : uint8_t {
  kListening,
  kRefused,  // The host is up and nothing listens there.
  kUnknown,
};

inline Status ConnectionClosed() { return {Code::kUnavailable, "the connection closed"}; }

class Receiver {
 public:
  virtual ~Receiver() = default;
  // Frames are aligned to 8 bytes, unless Place chose their memory. A lent frame (base/buffers.h)
  // lasts only for this call, and the peer may still change it, so the receiver must copy a field
  // before checking it.
  virtual void OnMessage(ConnectionId connection, const Frames& frames) = 0;
  // Picks the memory for a large frame that a transport is about to read, given the message's
  // earlier frames. The transport writes there until it delivers the message, the connection closes
  // or the memory is reclaimed. If the result is empty, the transport uses memory of its own.
  virtual std::span<std::byte> Place(ConnectionId /*connection*/, const Frames& /*earlier*/,
                                     size_t /*bytes*/) {
    return {};
  }
  // This hint may come late or never. The code kPermissionDenied means a refused handshake.
  virtual void OnClosed(ConnectionId connection, const Status& cause) = 0;
};

// A connection may lose messages without notice. One thread at a time may use a Transport; Wait may
// run beside any call but Poll, and Wake beside any call.
class Transport {
 public:
  virtual ~Transport() = default;

  // May be called at most once. Returns the port, which is a free one if port 0 was asked for.
  virtual Result<uint16_t> Listen(const Address& address, Audience audience) = 0;
  // Messages that are sent on the connection wait until the peer listens.
  virtual Result<ConnectionId> Connect(const Address& address, Audience audience) = 0;
  // Never blocks, so the caller must bound what it sends. Returns false if the connection is gone.
  // The transport drops each frame when it has no more need of it, which is how a sender learns
  // that its memory is free. It reads a lent frame only until the frame has been sent or is
  // reclaimed.
  virtual bool Send(ConnectionId connection, const Frames& frames) = 0;
  // Ends the connection's use of lent or placed memory. It copies whatever it still needs of it.
  virtual void Reclaim(ConnectionId /*connection*/, Bytes /*memory*/) {}
  // Returns whether the connection has a link, on which a message wakes no thread but its reader.
  virtual bool IsLinked(ConnectionId /*connection*/) const { return false; }
  // Closes a connection and drops its unsent messages.
  virtual void Close(ConnectionId connection) = 0;
  // Closes the listener and every connection. Later calls fail.
  virtual void Shutdown() = 0;
  // Finds out whether anything listens at `address`. Poll calls `done`, within about a second.
  virtual void Probe(const Address& address, std::function<void(Reach)> done) = 0;

  // Passes some of the messages that have arrived to `receiver`.
  virtual void Poll(Receiver& receiver) = 0;
  // Whether Poll must run again before Wait may block.
  virtual bool busy() const = 0;
  // Blocks until Poll may have work, Wake is called, or the time has passed.
  virtual void Wait(Duration timeout) = 0;
  virtual void Wake() = 0;
};

}  // namespace gradwire::net
