#include "client/lane_queue.h"

#include <algorithm>

#include "base/limits.h"
#include "wire/codec.h"
#include "wire/frame.h"

namespace gradwire::ps {
namespace {

// Pieces share a request up to the size of a chunk and their heads. Through shared memory it pays
// to send less at a time, so that one end works on a request while the other copies the next. Over
// TCP the extra wake-ups cost more than that gains.
constexpr size_t kRequestBytes = limits::kChunkBytes + 64 * limits::kKiB;
constexpr size_t kSharedRequestBytes = 96 * limits::kKiB;
// The parts of a reply are copied together. A piece with a reply this large ends its request.
constexpr size_t kLoneReplyBytes = 128 * limits::kKiB;
// NextRun looks this far down the queue for a call on another table.
constexpr int kLookAhead = 16;

size_t WeightOfPiece(const Piece& piece) {
  return sizeof(fb::Part) + std::max(piece.bytes, piece.reply_bytes);
}

}  // namespace

void LaneQueue::Add(uint64_t call, size_t piece) {
  if (paused_) return;
  if (!queue_.empty() && queue_.back().call == call && queue_.back().end == piece) {
    ++queue_.back().end;
  } else {
    queue_.push_back({call, piece, piece + 1});
  }
}

// Picks the first run, or every other time the first on another table, so that a large transfer
// does not hold up a small one. Nothing passes a retry, or a call that is not a pull or a push.
std::deque<LaneQueue::Run>::iterator LaneQueue::NextRun() {
  const auto first = queue_.begin();
  may_pass_ = !may_pass_;
  if (!may_pass_ || queue_.size() == 1) return first;
  std::optional<uint64_t> table;
  for (auto run = first; run != queue_.end() && run - first < kLookAhead; ++run) {
    const auto call = calls_.find(run->call);
    if (call == calls_.end()) continue;
    if (!call->second.request.pulls_or_pushes() || call->second.states[run->begin].sent != 0) break;
    if (table && call->second.request.table != *table) return run;
    table = call->second.request.table;
  }
  return first;
}

void LaneQueue::Pump() {
  if (queue_.empty()) return;
  const size_t most = endpoint_.SharesMemory(peer_) ? kSharedRequestBytes : kRequestBytes;
  while (!queue_.empty() && window_.open()) {
    const auto queued = NextRun();
    const auto call = calls_.find(queued->call);
    if (call == calls_.end()) {
      queue_.erase(queued);
      continue;
    }
    const std::vector<Piece>& pieces = call->second.request.pieces;
    Run run{queued->call, queued->begin, queued->begin + 1};
    size_t weight = WeightOfPiece(pieces[run.begin]);
    for (; run.end < queued->end && run.end - run.begin < kRequestParts; ++run.end) {
      const Piece& last = pieces[run.end - 1];
      const Piece& piece = pieces[run.end];
      if (piece.offset != last.offset + wire::Padded(last.bytes) ||
          last.reply_bytes >= kLoneReplyBytes || weight + WeightOfPiece(piece) > most) {
        break;
      }
      weight += WeightOfPiece(piece);
    }
    queued->begin = run.end;
    if (queued->begin == queued->end) queue_.erase(queued);
    Send(run, weight + 4 * wire::kMessageCost);
  }
}

void LaneQueue::Send(const Run& run, uint64_t weight) {
  rpc::Message message = owner_.BuildRequest(run);
  // The limit doubles with each timeout, in case the link is merely slow.
  const Duration timeout = timeout_ * (1 << std::min(timeouts_, 3));
  const auto on_reply = [this, number = ++last_request_](const Result<rpc::Message>& reply) {
    const auto answered = in_flight_.extract(number);
    window_.Acknowledged(answered.mapped().weight, endpoint_.loop().Now());
    owner_.OnReply(*this, answered.mapped().run, reply);
  };
  window_.Sent(weight, endpoint_.loop().Now());
  in_flight_.emplace_hint(
      in_flight_.end(), last_request_,
      InFlight{run, weight, {endpoint_, peer_, std::move(message), timeout, on_reply}});
}

void LaneQueue::Proceed() {
  failures_ = 0;
  if (in_flight_.empty()) timeouts_ = 0;
  Pump();
}

void LaneQueue::Retry(const Status& transport, bool only_waiting) {
  if (!transport.ok()) {
    endpoint_.world().log.Repeating(LogLevel::kInfo, "retry",
                                    {{"peer", peer_.name}, {"cause", transport.message()}});
  }
  const int earlier = failures_;
  Reset(std::chrono::milliseconds(1 << std::min(earlier, only_waiting ? 3 : 6)));
  failures_ = earlier + 1;
  if (transport.code() != Code::kDeadlineExceeded) return;
  ++timeouts_;
  // Disconnecting also drops what ZeroMQ has queued for a server that is stopped.
  endpoint_.DisconnectSilent(peer_);
}

void LaneQueue::Reset(Duration pause) {
  in_flight_.clear();
  queue_.clear();
  window_.Clear();
  failures_ = 0;
  paused_ = true;
  pause_timer_.After(pause, [this] {
    paused_ = false;
    owner_.Refill(*this);
    Pump();
  });
}

}  // namespace gradwire::ps
