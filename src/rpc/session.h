#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>

#include "base/limits.h"
#include "base/recycler.h"
#include "base/world.h"
#include "rpc/message.h"
#include "wire/frame.h"

namespace gradwire::rpc {

// A request or a reply, with what its entry says about it.
struct Envelope {
  fb::EntryKind kind = fb::EntryKind::Request;
  CallId call = 0;
  Code code = Code::kOk;
  Time deadline = kNever;
  Message message;
};

// One end of one connection. Envelopes arrive whole and at most once, or the session fails. It
// packs small ones together, cuts large ones into chunks, and keeps a window of bytes in flight.
class Session {
 public:
  static constexpr uint64_t kWindowBytes = 8 * limits::kMiB;

  // Shared by an endpoint's sessions.
  struct Shared {
    transport::Transport& transport;
    Stats& stats;
    Identity self;
    wire::FrameWriter writer;
    wire::Frames frames;
  };

  Session(Shared& shared, transport::ConnectionId connection, uint64_t peer_incarnation)
      : shared_(shared), connection_(connection), peer_incarnation_(peer_incarnation) {}

  void Enqueue(Envelope envelope);
  // Takes a request out of the queue. False if the peer may have all of it.
  bool Withdraw(CallId call);
  uint64_t queued_bytes() const { return queued_bytes_; }
  // Whether enough is queued that waiting for more would gain nothing.
  bool batch_full() const;
  // Sends what the window allows, and a signal or an acknowledgement if one is due. False if the
  // connection is gone.
  bool Flush(Time now);
  void Ping() { ping_due_ = true; }

  // Checks a message's place in the session; false for a duplicate. Then pass each entry to Take.
  Result<bool> Accept(const wire::ReadMessage& message);
  // The envelope that this entry completes, if any.
  Result<std::optional<Envelope>> Take(wire::ReadEntry& read, Time now);
  // Reopens the peer's window by all that has been accepted. Not calling it slows the peer down.
  void Consume() { consumed_ = received_; }
  bool wants_flush() const {
    return queued_bytes_ > 0 || answer_due_ || consumed_ - announced_ >= kWindowBytes / 8;
  }

 private:
  struct Stream {
    std::deque<Envelope, Recycler<Envelope>> queue;
    size_t sent = 0;  // Of the first in the queue.
    std::optional<Envelope> arriving;
    size_t arrived = 0;
  };

  void WritePiece(uint8_t index, Time now);
  bool SendMessage();

  Shared& shared_;
  const transport::ConnectionId connection_;
  const uint64_t peer_incarnation_;
  std::array<Stream, 2> streams_;
  uint64_t queued_bytes_ = 0;
  bool ping_due_ = false;
  bool answer_due_ = false;

  uint64_t last_sent_ = 0;
  uint64_t last_received_ = 0;
  // Totals of cost, in each direction.
  uint64_t sent_ = 0;
  uint64_t peer_consumed_ = 0;
  uint64_t received_ = 0;
  uint64_t consumed_ = 0;
  uint64_t announced_ = 0;
};

}  // namespace gradwire::rpc
