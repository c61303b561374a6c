#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/limits.h"
#include "base/recycler.h"
#include "base/world.h"
#include "rpc/message.h"
#include "rpc/window.h"
#include "wire/frame.h"

namespace gradwire::rpc {

// The fields of a wire entry that are not part of its Message.
struct Label {
  fb::EntryKind kind = fb::EntryKind::Request;
  Code code = Code::kOk;
  uint32_t reply_bytes = 0;
  CallId call = 0;
  Time deadline = kNever;
};

struct Envelope : Label {
  Message message;
};

// One end of one connection. Envelopes arrive whole and at most once, or the session fails. It
// packs small ones together, cuts large ones into chunks, and keeps a window of bytes in flight.
class Session {
 public:
  // What all the sessions of one endpoint share.
  struct Shared {
    net::Transport& transport;
    Traffic& traffic;
    Identity self;
    wire::Frames frames;
  };

  Session(Shared& shared, net::ConnectionId connection, uint64_t peer_incarnation)
      : shared_(shared), connection_(connection), peer_incarnation_(peer_incarnation) {}

  // Adds `message` to the next wire message if it is small enough, nothing is queued and the window
  // is open. Otherwise moves it to a queue.
  void Enqueue(const Label& label, Message& message, Time now);
  // Takes a request out of its queue. Returns false if it was not there, and so may have arrived.
  bool Withdraw(CallId call);
  // Copies what has not been sent of a request's payload, which is the lent `memory`.
  void Reclaim(CallId call, Bytes memory);
  uint64_t window_bytes() const { return window_.size(); }
  uint64_t queued_bytes() const { return queued_bytes_; }
  // Whether far more is queued than the peer has made room for.
  bool backlogged() const { return queued_bytes_ > 4 * window_.size(); }
  // Whether enough can be sent that waiting for more would gain nothing.
  bool batch_full() const { return next_message_full() || (queued_bytes_ > 0 && window_.open()); }
  // Sends what the window allows, and a signal or an acknowledgement if one is due. Returns false
  // if the connection is gone.
  bool Flush(Time now);
  void Ping() { ping_due_ = true; }

  // Checks a message's sequence number and credit. Returns false for a duplicate. Otherwise the
  // caller passes each entry to Take.
  Result<bool> Accept(const wire::ReadMessage& message, Time now);
  // Returns whether the entry completes a request or reply, which is then put in `envelope`.
  Result<bool> Take(const wire::ReadEntry& read, Time now, Envelope& envelope);
  // Reopens the peer's window by all that has been accepted. Not calling it slows the peer down.
  void Consume() { consumed_ = received_; }
  bool wants_flush() const {
    return writer_.entries() > 0 || queued_bytes_ > 0 || answer_due_ || credit_due();
  }

 private:
  struct Stream {
    PooledDeque<Envelope> queue;
    size_t sent = 0;  // How much of the first queued payload has been sent.
    std::optional<Envelope> arriving;
    size_t arrived = 0;  // How much of the payload of `arriving` has been received.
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
  std::array<Stream, 2> streams_;  // Stream 1 carries the large payloads that may be overtaken.
  uint64_t queued_bytes_ = 0;
  bool ping_due_ = false;
  bool answer_due_ = false;  // The peer has pinged, and has had no message since.

  uint64_t last_sent_ = 0;  // This and the next are sequence numbers.
  uint64_t last_received_ = 0;
  Window window_;
  // These are running totals of message cost. announced_ <= consumed_ <= received_.
  uint64_t peer_consumed_ = 0;  // What the peer has acknowledged.
  uint64_t received_ = 0;       // What Accept has taken in.
  uint64_t consumed_ = 0;       // What Consume has made room for again.
  uint64_t announced_ = 0;      // What the peer has been told of consumed_.
};

}  // namespace gradwire::rpc
