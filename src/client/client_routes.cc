// The part of a Client that deals with lanes: queues, windows and retries.
#include <algorithm>
#include <numeric>

#include "base/limits.h"
#include "client/client.h"
#include "wire/codec.h"
#include "wire/frame.h"

namespace gradwire::ps {
namespace {

using std::chrono::milliseconds;

// Pieces share a request up to a chunk and their heads. Through shared memory it pays to send
// less at a time, so that one end works on a request while the other copies the next. Over TCP the
// extra wake-ups cost more than that gains.
constexpr size_t kRequestBytes = limits::kChunkBytes + 64 * limits::kKiB;
constexpr size_t kSharedRequestBytes = 96 * limits::kKiB;
// A reply with several parts is copied together, which a part this large is spared.
constexpr size_t kLoneReplyBytes = 128 * limits::kKiB;
// How far down a queue a call on another table is looked for.
constexpr int kLookAhead = 16;

bool OnRows(const TableCall& call) {
  return call.kind == OpKind::Pull || call.kind == OpKind::Push || call.kind == OpKind::PushPull;
}

size_t WeightOfPiece(const Piece& piece) {
  return sizeof(fb::Part) + std::max(piece.bytes, piece.reply_bytes);
}

}  // namespace

void Client::OnMembership(std::shared_ptr<const cluster::Membership> membership) {
  membership_ = std::move(membership);
  const cluster::View& view = membership_->view;
  if (!closed_.ok() || view.placements.size() != route_of_.size()) return;

  std::set<const Route*> changed;
  for (size_t partition = 0; partition < route_of_.size(); ++partition) {
    const rpc::Peer lane = view.LaneOf(view.placements[partition].copies[0]);
    Route* route =
        &routes_.try_emplace({lane.incarnation, lane.address.port}, endpoint_.loop(), lane)
             .first->second;
    if (route != route_of_[partition])
      changed.insert({route, std::exchange(route_of_[partition], route)});
  }
  if (changed.empty() && sharding_ != nullptr) return;

  Sharding sharding{static_cast<uint32_t>(view.placements.size() / view.layout.server_groups),
                    static_cast<uint32_t>(view.layout.server_groups)};
  if (writer_ >= 0) sharding.group = cluster::ServerGroupOfWorker(view.layout, writer_);
  sharding.order.resize(sharding.partitions);
  std::iota(sharding.order.begin(), sharding.order.end(), 0);
  std::ranges::stable_sort(sharding.order, {}, [&](uint32_t partition) {
    const fb::Copy& primary = view.placements[sharding.first() + partition].copies[0];
    return std::pair(primary.server(), primary.lane());
  });
  sharding_ = std::make_shared<const Sharding>(std::move(sharding));

  for (auto next = routes_.begin(); next != routes_.end();) {
    Route& route = next++->second;
    if (std::ranges::count(route_of_, &route) == 0) {
      const rpc::Peer lane = route.peer;
      routes_.erase(std::prev(next));
      endpoint_.Disconnect(lane, {Code::kUnavailable, "it has no partitions any more"});
    } else if (changed.contains(&route)) {
      route.failures = 0;
      StartOver(route, {});
    }
  }
}

void Client::Enqueue(uint64_t id, const Route* only) {
  const Call& call = calls_.at(id);
  const std::vector<Piece>& pieces = call.request.pieces;
  for (size_t piece = 0; piece < pieces.size(); ++piece) {
    Route& route = *route_of_[pieces[piece].partition];
    if (call.states[piece].sent == 0 && !route.paused && (only == nullptr || &route == only)) {
      Enqueue(route, id, piece);
    }
  }
}

void Client::Enqueue(Route& route, uint64_t id, size_t piece) {
  if (!route.queue.empty() && route.queue.back().call == id && route.queue.back().end == piece) {
    ++route.queue.back().end;
  } else {
    route.queue.push_back({id, piece, piece + 1});
  }
}

// First what has a number, in the order that it got one, since a partition takes no other.
void Client::EnqueueAgain(Route& route) {
  std::vector<std::tuple<uint64_t, uint64_t, size_t>> numbered;
  const auto released = std::ranges::subrange(calls_.begin(), calls_.upper_bound(released_));
  for (const auto& [id, call] : released) {
    for (size_t piece = 0; piece < call.states.size(); ++piece) {
      const PieceState& state = call.states[piece];
      if (state.sent != 0 && !state.done &&
          route_of_[call.request.pieces[piece].partition] == &route) {
        numbered.emplace_back(state.sent, id, piece);
      }
    }
  }
  std::ranges::sort(numbered);
  for (const auto& [sent, id, piece] : numbered) Enqueue(route, id, piece);
  for (const auto& [id, call] : released) Enqueue(id, &route);
}

// The first in the queue, or every other time the first on another table, so that a large transfer
// does not hold up a small one. Nothing passes a retry, or a call that is not a pull or a push.
std::deque<Client::Run>::iterator Client::NextRun(Route& route) {
  const auto first = route.queue.begin();
  route.may_pass = !route.may_pass;
  if (!route.may_pass || route.queue.size() == 1) return first;
  std::optional<uint64_t> table;
  for (auto run = first; run != route.queue.end() && run - first < kLookAhead; ++run) {
    const auto call = calls_.find(run->call);
    if (call == calls_.end()) continue;
    if (!OnRows(call->second.request) || call->second.states[run->begin].sent != 0) break;
    if (table && call->second.request.table != *table) return run;
    table = call->second.request.table;
  }
  return first;
}

void Client::Pump(Route& route) {
  if (route.queue.empty()) return;
  const size_t most = endpoint_.SharesMemory(route.peer) ? kSharedRequestBytes : kRequestBytes;
  while (!route.queue.empty() && route.window.open()) {
    const auto queued = NextRun(route);
    const auto call = calls_.find(queued->call);
    if (call == calls_.end()) {
      route.queue.erase(queued);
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
    if (queued->begin == queued->end) route.queue.erase(queued);
    Send(route, run, weight + 4 * wire::kMessageCost);
  }
}

void Client::Send(Route& route, const Run& run, uint64_t weight) {
  Call& call = calls_.at(run.call);
  const TableCall& request = call.request;
  parts_.clear();
  for (size_t index = run.begin; index < run.end; ++index) {
    const Piece& piece = request.pieces[index];
    Sequences& sequences = sequences_[piece.partition];
    PieceState& state = call.states[index];
    if (state.sent == 0) {
      state = {IsWrite(request.kind) ? sequences.next++ : sequences.next - 1, ++pieces_sent_};
    }
    uint64_t sequence = state.sequence;
    // A read need not wait for a write that was given up.
    if (sequence < sequences.watermark) sequence = std::min(sequence, sequences.acknowledged);
    if (call.retracting()) {
      parts_.emplace_back(sequence, sequences.watermark, call.retracted[index], 0, piece.partition,
                          0);
    } else {
      parts_.emplace_back(sequence, sequences.watermark, piece.chunk, piece.bytes, piece.partition,
                          piece.keys);
    }
  }
  const size_t from = request.pieces[run.begin].offset;
  const Piece& last = request.pieces[run.end - 1];
  rpc::Message message = PackRequest(
      {request.table, call.step, request.argument, writer_, generation_, request.drops,
       call.retracting() ? OpKind::Retract : request.kind},
      parts_, call.retracting() ? Buffer() : request.source(from, last.offset + last.bytes - from));
  message.trace = request.trace;
  message.borrows_reply = OnRows(request);

  // A link that is merely slow gets longer each time.
  const Duration timeout = config_.heartbeat_timeout * (1 << std::min(route.timeouts, 3));
  const uint64_t attempt = ++last_attempt_;
  route.window.Sent(weight, endpoint_.loop().Now());
  route.attempts.emplace_hint(route.attempts.end(), attempt,
                              Attempt{run,
                                      weight,
                                      {endpoint_, route.peer, std::move(message), timeout,
                                       [this, &route, attempt](const Result<rpc::Message>& reply) {
                                         OnReply(route, attempt, reply);
                                       }}});
}

void Client::OnReply(Route& route, uint64_t attempt, const Result<rpc::Message>& reply) {
  const auto entry = route.attempts.extract(attempt);
  const Run run = entry.mapped().run;
  route.window.Acknowledged(entry.mapped().weight, endpoint_.loop().Now());
  const auto results = reply.ok() ? UnpackReply(*reply, run.end - run.begin) : reply.status();
  const auto found = calls_.find(run.call);

  Status trouble = results.status();
  bool excused = false;
  for (size_t piece = run.begin; piece < run.end && results.ok() && found != calls_.end();
       ++piece) {
    Call& call = found->second;
    const Result<Buffer>& result = (*results)[piece - run.begin];
    if (result.ok()) {
      FinishPiece(call, piece, call.request.sink ? call.request.sink(piece, *result) : Status());
    } else if (result.status().code() == kWaiting) {
      NoteExcuse(run.call, result.status().message());
      excused = true;
    } else if (result.status().code() == kRetry) {
      trouble = result.status();
    } else if (result.status().code() == kFailedStep) {
      FinishPiece(call, piece, TakeFailure(call, result.status().message()));
    } else {
      FinishPiece(call, piece, result.status().WithContext(route.peer.name));
    }
  }

  const bool timed_out = reply.status().code() == Code::kDeadlineExceeded;
  if (excused) last_excuse_ = endpoint_.loop().Now();
  if (excused || !trouble.ok()) {
    if (!excused) endpoint_.world().stats.retries.Add();
    if (!reply.ok()) {
      endpoint_.world().log.Repeating(LogLevel::kInfo, "retry",
                                      {{"peer", route.peer.name}, {"cause", trouble.message()}});
    }
    route.timeouts += timed_out ? 1 : 0;
    const int most = excused && trouble.ok() ? 3 : 6;
    StartOver(route, milliseconds(1 << std::min(route.failures++, most)));
    // This also drops what ZeroMQ has queued for a server that is stopped.
    if (timed_out) endpoint_.Disconnect(route.peer, {Code::kUnavailable, "it does not answer"});
    if (excused) Release();  // A drain need not wait for this call any longer.
    return;
  }
  route.failures = 0;
  if (route.attempts.empty()) route.timeouts = 0;
  Pump(route);
  if (found == calls_.end() || found->second.pieces_left > 0) return;
  Call& call = found->second;
  const bool torn =
      call.request.staged() && call.applied_some && call.error.code() == Code::kResourceExhausted;
  torn && !call.retracting() ? Retract(run.call) : Complete(run.call, {});
}

// A step has all of a push or none. The call stays pending, so the Step waits for this too.
void Client::Retract(uint64_t id) {
  Call& call = calls_.at(id);
  for (PieceState& state : call.states) call.retracted.push_back(std::exchange(state, {}).sequence);
  call.pieces_left = call.states.size();
  call.request.sink = nullptr;
  Enqueue(id, nullptr);
  for (auto& [key, route] : routes_) Pump(route);
}

void Client::StartOver(Route& route, Duration pause) {
  route.attempts.clear();
  route.queue.clear();
  route.window.Clear();
  route.paused = true;
  route.pause_timer.After(pause, [this, &route] {
    route.paused = false;
    EnqueueAgain(route);
    Pump(route);
  });
}

}  // namespace gradwire::ps
