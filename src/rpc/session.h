#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>

#include "base/limits.h"
#include "base/recycler.h"
#include "base/world.h"
#include "rpc/message.h"
#include "rpc/window.h"
#include "wire/frame.h"

namespace gradwire::rpc {

// What an entry says about its request or reply.
struct Label {
  fb::EntryKind kind = fb::EntryKind::Request;
  CallId call = 0;
  Code code = Code::kOk;
  Time deadline = kNever;
};

struct Envelope : Label {
  Message message;
  bool shares_frame = false;  // The payload is a frame that arrived, and not a copy.
};

// One end of one connection. Envelopes arrive whole and at most once, or the session fails. It
// packs small ones together, cuts large ones into chunks, and keeps a window of bytes in flight.
class Session {
 public:
  // Shared by an endpoint's sessions.
  struct Shared {
    net::Transport& transport;
    Stats& stats;
    Identity self;
    wire::Frames frames;
  };

  Session(Shared& shared, net::ConnectionId connection, uint64_t peer_incarnation)
      : shared_(shared), connection_(connection), peer_incarnation_(peer_incarnation) {}

  // Adds to the next message if nothing is ahead and the window is open, and to the queue
  // otherwise.
  void Enqueue(const Label& label, Message& message, Time now);
  // Takes a request out of the queue. False if the peer may get all of it.
  bool Withdraw(CallId call);
  uint64_t queued_bytes() const { return queued_bytes_; }
  // Whether far more is queued than the peer has made room for.
  bool backlogged() const { return queued_bytes_ > 4 * window_.size(); }
  // Whether enough can be sent that waiting for more would gain nothing.
  bool batch_full() const { return next_message_full() || (queued_bytes_ > 0 && window_.open()); }
  // Sends what the window allows, and a signal or an acknowledgement if one is due. False if the
  // connection is gone.
  bool Flush(Time now);
  void Ping() { ping_due_ = true; }

  // Checks a message's place in the session; false for a duplicate. Then pass each entry to Take.
  Result<bool> Accept(const wire::ReadMessage& message, Time now);
  // Whether this entry completes an envelope, which is then put in `envelope`.
  Result<bool> Take(const wire::ReadEntry& read, Time now, Envelope& envelope);
  // Reopens the peer's window by all that has been accepted. Not calling it slows the peer down.
  void Consume() { consumed_ = received_; }
  bool wants_flush() const {
    return writer_.entries() > 0 || queued_bytes_ > 0 || answer_due_ || credit_due();
  }

 private:
  struct Stream {
    std::deque<Envelope, Recycler<Envelope>> queue;
    size_t sent = 0;  // Of the first in the queue.
    std::optional<Envelope> arriving;
    size_t arrived = 0;
  };

  static constexpr size_t kBatchEntries = 128;
  static constexpr size_t kBatchBytes = 32 * limits::kKiB;

  bool next_message_full() const {
    return writer_.entries() >= kBatchEntries || writer_.bytes() >= kBatchBytes;
  }
  // Adds the part of the payload from `offset` that makes one piece, and returns its size.
  size_t WritePiece(const Label& label, const Message& message, uint8_t stream, size_t offset,
                    Time now);
  void WriteFromQueue(uint8_t index, Time now);
  bool SendMessage(Time now);
  bool credit_due() const { return consumed_ - announced_ >= Window::kPromptBytes; }

  Shared& shared_;
  const net::ConnectionId connection_;
  const uint64_t peer_incarnation_;
  wire::FrameWriter writer_;
  std::array<Stream, 2> streams_;
  uint64_t queued_bytes_ = 0;
  bool ping_due_ = false;
  bool answer_due_ = false;

  uint64_t last_sent_ = 0;
  uint64_t last_received_ = 0;
  Window window_;
  // Totals of cost, in each direction.
  uint64_t peer_consumed_ = 0;
  uint64_t received_ = 0;
  uint64_t consumed_ = 0;
  uint64_t announced_ = 0;
};

}  // namespace gradwire::rpc
