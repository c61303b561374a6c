// Moves multi-frame messages between nodes, and knows nothing of their contents.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/address.h"
#include "gradwire/buffer.h"
#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire::net {

using Frames = std::vector<Buffer>;

// A Transport never reuses an id. The ids of connections that it accepted have kAccepted set.
using ConnectionId = uint64_t;
inline constexpr ConnectionId kAccepted = uint64_t{1} << 63;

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
  // Frames are aligned to 8 bytes.
  virtual void OnMessage(ConnectionId connection, const Frames& frames) = 0;
  // Like OnMessage, for frames in shared memory. They own nothing and last only for this call. The
  // peer can still change them, so the receiver must copy a field before checking it.
  virtual void OnLentMessage(ConnectionId connection, const Frames& frames) {
    Frames copies;
    for (const Buffer& frame : frames) copies.push_back(Buffer::Copy(frame.bytes()));
    OnMessage(connection, copies);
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
  virtual bool Send(ConnectionId connection, const Frames& frames) = 0;
  // Returns whether a message costs no system call, which makes small messages cheap.
  virtual bool SharesMemory(ConnectionId /*connection*/) const { return false; }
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
