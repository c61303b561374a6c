#include "client/lane_queue.h"

#include <algorithm>

#include "base/limits.h"
#include "wire/frame.h"

namespace gradwire::ps {
namespace {

// Over ZeroMQ, pieces share a request up to the size of a chunk and their heads. On a link it pays
// to send less at a time, so that one end works on a request while the other copies the next. With
// ZeroMQ the extra wake-ups cost more than that gains.
constexpr size_t kRequestBytes = limits::kChunkBytes + 64 * limits::kKiB;
constexpr size_t kLinkedRequestBytes = 64 * limits::kKiB;
// A pull that is cut this often keeps both ends busy, and smaller requests would only cost more.
constexpr size_t kRequestsInPull = 6;
// Calls that are no batch share a request only up to this size, since their payloads are copied
// together.
constexpr size_t kJoinedBytes = kLinkedRequestBytes;
// Less than this is worth a wait for other calls.
constexpr size_t kFewBytes = 32 * limits::kKiB;
// A piece with a reply this large ends its request, so that a dense chunk is sent where it lies.
constexpr size_t kLoneReplyBytes = 128 * limits::kKiB;
// Passer looks this far down the queue for a call on another table.
constexpr int kLookAhead = 16;

size_t WeightOfPiece(const Piece& piece) {
  return sizeof(fb::Part) + std::max(piece.bytes, piece.reply_bytes);
}

size_t WeightOfRun(const LaneQueue::Run& run, const PendingCall& call, size_t enough) {
  size_t weight = 0;
  for (size_t piece = run.begin; piece < run.end && weight <= enough; ++piece)
    weight += WeightOfPiece(call.request.pieces[piece]);
  return weight;
}

// The size of a request that begins with this call, or of its reply. `usual` is that of the lane.
size_t RequestBytesFor(const TableCall& call, size_t usual) {
  if (call.later_in_batch > 0) return kRequestBytes;
  const size_t pulled = call.output.floats.size_bytes();
  // A push goes in the larger steps in which it is packed.
  const size_t wanted = pulled == 0 ? RowPacker::kMostGrowth * usual : pulled / kRequestsInPull;
  return std::clamp(wanted, usual, kRequestBytes);
}

// A request is answered as a whole. So calls share one only if a server answers them at once, or if
// they all wait for the same step.
bool MayShareRequest(const PendingCall& a, const PendingCall& b) {
  const auto in_step = [](const TableCall& call) {
    return Is<ops::Pull>(call.kind) && call.synchronous;
  };
  return (a.request.prompt() && b.request.prompt()) ||
         (in_step(a.request) && in_step(b.request) && a.step == b.step);
}

}  // namespace

size_t LaneQueue::request_bytes() const {
  return endpoint_.IsLinked(peer_) ? kLinkedRequestBytes : kRequestBytes;
}

void LaneQueue::Add(const Run& run, const Piece& first) {
  if (paused_) return;
  added_bytes_ += WeightOfPiece(first);
  if (!queue_.empty() && queue_.back().call == run.call && queue_.back().end == run.begin) {
    queue_.back().end = run.end;
  } else {
    queue_.push_back(run);
  }
}

void LaneQueue::Pump() {
  if (queue_.empty()) return;
  if (in_flight_.empty() || added_bytes_ >= kFewBytes) return PumpNow();
  if (!pump_timer_.pending()) pump_timer_.After({}, [this] { PumpNow(); });
}

void LaneQueue::PumpNow() {
  pump_timer_.Cancel();
  added_bytes_ = 0;
  if (queue_.empty()) return;
  const size_t usual = request_bytes();
  const uint64_t window = endpoint_.WindowBytes(peer_);
  while (!queue_.empty() && in_flight_weight_ < window) {
    const PendingCall* first = owner_.CallOf(queue_.front());
    if (first == nullptr) {
      queue_.pop_front();
      continue;
    }
    const size_t most = RequestBytesFor(first->request, usual);
    Request& request = in_flight_.emplace_back(*this);
    request.place = std::prev(in_flight_.end());
    const auto passer =
        WeightOfRun(queue_.front(), *first, most) > most ? Passer(*first) : queue_.end();
    if (passer != queue_.end()) {
      Take(passer, *owner_.CallOf(*passer), most, request);
    } else {
      const PendingCall* call = first;
      while (call != nullptr && Take(queue_.begin(), *call, most, request))
        call = Joiner(*first, request);
    }
    Send(request);
  }
}

const PendingCall* LaneQueue::Joiner(const PendingCall& first, const Request& request) {
  const PendingCall* call = queue_.empty() ? nullptr : owner_.CallOf(queue_.front());
  if (call == nullptr) return nullptr;
  const Run& next = queue_.front();
  const uint64_t first_id = request.runs.front().call;
  const bool in_batch =
      next.call > first_id && next.call <= first_id + first.request.later_in_batch;
  // A request is logged under one operation's number, so an operation that is logged goes alone.
  Logger& log = endpoint_.world().log;
  if (!in_batch && (!MayShareRequest(first, *call) || log.Samples(first.request.trace) ||
                    log.Samples(call->request.trace))) {
    return nullptr;
  }
  const size_t most = in_batch ? kRequestBytes : kJoinedBytes;
  const bool fits = request.weight + WeightOfRun(next, *call, most) <= most &&
                    request.parts + (next.end - next.begin) <= kRequestParts;
  return fits ? call : nullptr;
}

// Returns, every other time, the first run on another table, so that a large transfer does not hold
// up a small one. Nothing passes a retry, or a call that is not a pull or a push.
LaneQueue::Queue::iterator LaneQueue::Passer(const PendingCall& first) {
  may_pass_ = !may_pass_;
  for (auto run = queue_.begin();
       may_pass_ && run != queue_.end() && run - queue_.begin() < kLookAhead && !run->ahead;
       ++run) {
    const PendingCall* call = owner_.CallOf(*run);
    if (call == nullptr) continue;
    if (!call->request.pulls_or_pushes() || call->states[run->begin].sent != 0) break;
    if (call->request.table != first.request.table) return run;
  }
  return queue_.end();
}

bool LaneQueue::Take(const Queue::iterator& queued, const PendingCall& call, size_t most,
                     Request& request) {
  const std::span<const Piece> pieces = call.request.pieces;
  Run& run = request.runs.emplace_back(*queued);
  for (run.end = run.begin; run.end < queued->end; ++run.end, ++request.parts) {
    const Piece& piece = pieces[run.end];
    // A lane takes a StepAhead whole or not at all.
    if (run.end > run.begin && !run.ahead) {
      const Piece& last = pieces[run.end - 1];
      if (piece.offset != last.offset + Padded(last.bytes) || last.reply_bytes >= kLoneReplyBytes ||
          request.weight + WeightOfPiece(piece) > most || request.parts == kRequestParts) {
        break;
      }
    }
    request.weight += WeightOfPiece(piece);
    request.expected_.bytes += piece.reply_bytes;
  }
  // A sink may keep a reply, and an output only copies from it.
  request.expected_.borrowed =
      !call.request.sink && (request.runs.size() == 1 || request.expected_.borrowed);
  request.expected_.place =
      request.parts == 1 ? call.request.output.PlaceOf(pieces[run.begin]) : std::span<std::byte>();
  queued->begin = run.end;
  if (queued->begin < queued->end) return false;
  queue_.erase(queued);
  return true;
}

void LaneQueue::Send(Request& request) {
  request.weight += 4 * wire::kMessageCost;
  in_flight_weight_ += request.weight;
  // The limit doubles with each timeout, in case the link is merely slow.
  const Duration timeout = timeout_ * (1 << std::min(timeouts_, 3));
  const Time now = endpoint_.loop().Now();
  endpoint_.Start(request, peer_, owner_.BuildRequest(request.runs), {now, Later(now, timeout)});
}

void LaneQueue::Request::OnDone(Result<rpc::Message>&& reply) {
  Requests answered;
  answered.splice(answered.end(), lane.in_flight_, place);
  lane.in_flight_weight_ -= weight;
  lane.owner_.OnReply(lane, runs, reply);
}

void LaneQueue::Reclaim(uint64_t call) {
  for (Request& request : in_flight_) {
    if (std::ranges::count(request.runs, call, &Run::call) > 0) request.Reclaim();
  }
}

void LaneQueue::Proceed() {
  failures_ = 0;
  if (in_flight_.empty()) timeouts_ = 0;
  PumpNow();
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
  in_flight_weight_ = 0;
  failures_ = 0;
  paused_ = true;
  pause_timer_.After(pause, [this] {
    paused_ = false;
    owner_.Refill(*this);
    PumpNow();
  });
}

}  // namespace gradwire::ps
