#include "rpc/session.h"

#include <algorithm>
#include <limits>
#include <new>

#include "base/text.h"

namespace gradwire::rpc {
namespace {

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

void Session::Enqueue(const Label& label, Message& message, Time now) {
  const bool whole = message.payload.size() <= kWholeBytes;
  if (whole && queued_bytes_ == 0 && window_.open()) {
    WritePiece(label, message, 0, 0, now);
    return;
  }
  Stream& stream = streams_[whole || message.ordered ? 0 : 1];
  queued_bytes_ += WeightOf(stream.queue.emplace_back(Envelope{label, std::move(message)}));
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

void Session::Reclaim(CallId call, Bytes memory) {
  writer_.Reclaim(memory);
  for (Stream& stream : streams_) {
    const auto found = std::ranges::lower_bound(stream.queue, call, {}, &Envelope::call);
    if (found != stream.queue.end() && found->call == call) Own(found->message.payload);
  }
}

bool Session::Flush(Time now) {
  while (writer_.entries() > 0 || (queued_bytes_ > 0 && window_.open())) {
    while (!streams_[0].queue.empty() && !next_message_full()) WriteFromQueue(0, now);
    if (!streams_[1].queue.empty()) WriteFromQueue(1, now);
    if (!SendMessage(now)) return false;
  }
  return !(ping_due_ || answer_due_ || credit_due()) || SendMessage(now);
}

inline size_t Session::WritePiece(const Label& label, const Message& message, uint8_t stream,
                                  size_t offset, Time now) {
  const size_t left = message.payload.size() - offset;
  const size_t piece = left <= kWholeBytes ? left : limits::kChunkBytes;
  const std::string_view head = offset == 0 ? std::string_view(message.head) : std::string_view();
  writer_.Add(
      {label.call, message.trace, message.payload.size(), static_cast<uint32_t>(piece),
       static_cast<uint32_t>(head.size()), offset == 0 ? label.reply_bytes : 0,
       MillisecondsLeft(label.deadline, now), message.method,
       offset == 0 ? label.kind : fb::EntryKind::More, static_cast<uint8_t>(label.code), stream},
      head, message.payload, offset);
  return piece;
}

void Session::WriteFromQueue(uint8_t index, Time now) {
  Stream& stream = streams_[index];
  const Envelope& envelope = stream.queue.front();
  stream.sent += WritePiece(envelope, envelope.message, index, stream.sent, now);
  if (stream.sent < envelope.message.payload.size()) return;
  stream.sent = 0;
  queued_bytes_ -= WeightOf(envelope);
  stream.queue.pop_front();
}

bool Session::SendMessage(Time now) {
  const wire::Cost cost = writer_.Finish({.signal = ping_due_ ? fb::Signal::Ping : fb::Signal::None,
                                          .job = shared_.self.job,
                                          .sender = shared_.self.id,
                                          .sender_incarnation = shared_.self.incarnation,
                                          .receiver_incarnation = peer_incarnation_,
                                          .sequence = ++last_sent_,
                                          .consumed = consumed_},
                                         shared_.frames);
  window_.Sent(cost.total(), now);
  announced_ = consumed_;
  ping_due_ = answer_due_ = false;
  shared_.traffic.bytes_sent.Add(static_cast<int64_t>(cost.bytes));
  const bool sent = shared_.transport.Send(connection_, shared_.frames);
  shared_.frames.clear();
  return sent;
}

Result<bool> Session::Accept(const wire::ReadMessage& message, Time now) {
  const wire::Header& header = message.header;
  if (header.sequence <= last_received_) return false;
  if (header.sequence != ++last_received_) {
    return Status(Code::kUnavailable, "the connection lost a message");
  }
  if (header.consumed < peer_consumed_ || header.consumed - peer_consumed_ > window_.in_flight() ||
      received_ - consumed_ > 2 * Window::kMostBytes) {
    return Status(Code::kInvalidArgument, "the peer ignored flow control");
  }
  window_.Acknowledged(header.consumed - std::exchange(peer_consumed_, header.consumed), now);
  received_ += message.cost.total();
  answer_due_ |= header.signal == fb::Signal::Ping;
  shared_.traffic.bytes_received.Add(static_cast<int64_t>(message.cost.bytes));
  return true;
}

Result<bool> Session::Take(const wire::ReadEntry& read, Time now, Envelope& envelope) {
  const fb::Entry& entry = *read.entry;
  Stream& stream = streams_[entry.stream()];
  if (entry.kind() != fb::EntryKind::More) {
    const uint32_t left = entry.time_left_ms();
    envelope.kind = entry.kind();
    envelope.call = entry.request_id();
    envelope.code = std::min(static_cast<Code>(entry.code()), Code::kInternal);
    envelope.deadline = left == kNoTimeLimit ? kNever : now + std::chrono::milliseconds(left);
    envelope.message.method = entry.method();
    envelope.message.trace = entry.trace();
    if (!read.head.empty()) envelope.message.head = read.head;
    stream.arriving.reset();
    if (read.piece.size() == entry.payload_bytes()) {
      // A copy is aligned, and a handler that keeps it does not pin its neighbours.
      envelope.message.payload =
          read.frame != nullptr ? Buffer(*read.frame) : Buffer::Copy(read.piece);
      return true;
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
  read.piece.copy(payload.as<char>().data() + stream.arrived, read.piece.size());
  stream.arrived += read.piece.size();
  if (stream.arrived < payload.size()) return false;
  envelope = *std::exchange(stream.arriving, {});
  return true;
}

}  // namespace gradwire::rpc
