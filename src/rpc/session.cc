#include "rpc/session.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>

namespace gradwire::rpc {
namespace {

constexpr size_t kBatchEntries = 128;
constexpr size_t kBatchBytes = 64 * limits::kKiB;
// A payload a little over a chunk is not worth a second piece and the copy that joins them.
constexpr size_t kWholeBytes = limits::kChunkBytes * 3 / 2;
constexpr uint32_t kNoTimeLimit = std::numeric_limits<uint32_t>::max();

uint64_t WeightOf(const Envelope& envelope) {
  return wire::kMessageCost + envelope.message.head.size() + envelope.message.payload.size();
}

uint32_t MillisecondsLeft(Time deadline, Time now) {
  if (deadline == kNever) return kNoTimeLimit;
  const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
  return static_cast<uint32_t>(std::clamp<int64_t>(left, 0, kNoTimeLimit));
}

}  // namespace

void Session::Enqueue(Envelope envelope) {
  queued_bytes_ += WeightOf(envelope);
  const bool bulk = envelope.message.payload.size() > kWholeBytes && !envelope.message.ordered;
  streams_[bulk ? 1 : 0].queue.push_back(std::move(envelope));
}

bool Session::Withdraw(CallId call) {
  for (Stream& stream : streams_) {
    // Calls are numbered in the order that they were queued.
    const auto found = std::ranges::lower_bound(stream.queue, call, {}, &Envelope::call);
    if (found == stream.queue.end() || found->call != call) continue;
    // The peer drops a partial payload when the stream's next one begins.
    if (found == stream.queue.begin()) stream.sent = 0;
    queued_bytes_ -= WeightOf(*found);
    stream.queue.erase(found);
    return true;
  }
  return false;
}

bool Session::batch_full() const {
  const size_t entries = streams_[0].queue.size() + streams_[1].queue.size();
  return entries >= kBatchEntries ||
         queued_bytes_ - entries * wire::kMessageCost >= kBatchBytes / 2;
}

bool Session::Flush(Time now) {
  const wire::FrameWriter& writer = shared_.writer;
  while (queued_bytes_ > 0 && sent_ - peer_consumed_ < kWindowBytes) {
    while (!streams_[0].queue.empty() && writer.entries() < kBatchEntries &&
           writer.bytes() < kBatchBytes) {
      WritePiece(0, now);
    }
    if (!streams_[1].queue.empty()) WritePiece(1, now);
    if (!SendMessage()) return false;
  }
  const bool due = ping_due_ || answer_due_ || consumed_ - announced_ >= kWindowBytes / 8;
  return !due || SendMessage();
}

void Session::WritePiece(uint8_t index, Time now) {
  Stream& stream = streams_[index];
  const Envelope& envelope = stream.queue.front();
  const Message& message = envelope.message;
  const size_t left = message.payload.size() - stream.sent;
  const size_t piece = left <= kWholeBytes ? left : limits::kChunkBytes;
  const bool first = stream.sent == 0;
  const std::string_view head = first ? message.head : std::string_view();
  shared_.writer.Add(
      {envelope.call, message.trace, message.payload.size(), static_cast<uint32_t>(piece),
       static_cast<uint32_t>(head.size()), MillisecondsLeft(envelope.deadline, now), message.method,
       first ? envelope.kind : fb::EntryKind::More, static_cast<uint8_t>(envelope.code), index},
      head, message.payload, stream.sent);
  stream.sent += piece;
  if (piece < left) return;
  stream.sent = 0;
  queued_bytes_ -= WeightOf(envelope);
  stream.queue.pop_front();
}

bool Session::SendMessage() {
  const uint64_t cost =
      shared_.writer.Finish({.signal = ping_due_ ? fb::Signal::Ping : fb::Signal::None,
                             .job = shared_.self.job,
                             .sender = shared_.self.id,
                             .sender_incarnation = shared_.self.incarnation,
                             .receiver_incarnation = peer_incarnation_,
                             .sequence = ++last_sent_,
                             .consumed = consumed_},
                            shared_.frames);
  sent_ += cost;
  announced_ = consumed_;
  ping_due_ = answer_due_ = false;
  shared_.stats.bytes_sent.Add(static_cast<int64_t>(cost));
  const bool sent = shared_.transport.Send(connection_, shared_.frames);
  shared_.frames.clear();
  return sent;
}

Result<bool> Session::Accept(const wire::ReadMessage& message) {
  const wire::Header& header = message.header;
  if (header.sequence <= last_received_) return false;
  if (header.sequence != ++last_received_) {
    return Status(Code::kUnavailable, "the connection lost a message");
  }
  if (header.consumed < peer_consumed_ || header.consumed > sent_ ||
      received_ - consumed_ > 2 * kWindowBytes) {
    return Status(Code::kInvalidArgument, "the peer ignored flow control");
  }
  peer_consumed_ = header.consumed;
  received_ += message.cost;
  answer_due_ |= header.signal == fb::Signal::Ping;
  shared_.stats.bytes_received.Add(static_cast<int64_t>(message.cost));
  return true;
}

Result<std::optional<Envelope>> Session::Take(wire::ReadEntry& read, Time now) {
  const fb::Entry& entry = read.entry;
  Stream& stream = streams_[entry.stream()];
  if (entry.kind() != fb::EntryKind::More) {
    const uint32_t left = entry.time_left_ms();
    Envelope envelope{entry.kind(),
                      entry.request_id(),
                      std::min(static_cast<Code>(entry.code()), Code::kInternal),
                      left == kNoTimeLimit ? kNever : now + std::chrono::milliseconds(left),
                      {entry.method(), std::string(read.head), {}, entry.trace()}};
    stream.arriving.reset();
    if (read.piece.size() == entry.payload_bytes()) {
      envelope.message.payload = std::move(read.piece);
      return std::optional(std::move(envelope));
    }
    try {
      envelope.message.payload = Buffer::Allocate(entry.payload_bytes());
    } catch (const std::bad_alloc&) {
      return Fail(Code::kResourceExhausted, "there is no memory for a message of ",
                  entry.payload_bytes(), " bytes");
    }
    stream.arriving = std::move(envelope);
    stream.arrived = 0;
  }
  if (!stream.arriving || stream.arriving->call != entry.request_id() ||
      read.piece.size() > stream.arriving->message.payload.size() - stream.arrived) {
    return Status(Code::kInvalidArgument, "a piece belongs to no message");
  }
  const Buffer& payload = stream.arriving->message.payload;
  std::ranges::copy(read.piece.bytes(), payload.data() + stream.arrived);
  stream.arrived += read.piece.size();
  if (stream.arrived < payload.size()) return std::optional<Envelope>();
  return std::exchange(stream.arriving, {});
}

}  // namespace gradwire::rpc
