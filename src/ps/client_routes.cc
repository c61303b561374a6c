// The part of a Client that deals with lanes: queues, windows and retries.
#include <algorithm>
#include <numeric>

#include "base/limits.h"
#include "ps/client.h"
#include "wire/codec.h"
#include "wire/frame.h"

namespace gradwire::ps {
namespace {

using std::chrono::milliseconds;

// Pieces share a request up to a chunk and their heads. Smaller requests would overlap the wire and
// the table, but the extra wake-ups cost more than that gains.
constexpr size_t kRequestBytes = limits::kChunkBytes + 64 * limits::kKiB;

// Replies count too, so that a client never asks for more than it has room for.
constexpr uint64_t kLaneWindowBytes = 8 * limits::kMiB;

size_t WeightOfPiece(const Piece& piece) {
  return sizeof(fb::Part) + std::max(piece.bytes, piece.reply_bytes);
}

}  // namespace

void Client::OnOutlook(std::shared_ptr<const cluster::Outlook> outlook) {
  outlook_ = std::move(outlook);
  const cluster::View& view = outlook_->view;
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
    if (call.states[piece] == PieceState::kDone || route.paused ||
        (only != nullptr && &route != only)) {
      continue;
    }
    if (!route.queue.empty() && route.queue.back().call == id && route.queue.back().end == piece) {
      ++route.queue.back().end;
    } else {
      route.queue.push_back({id, piece, piece + 1});
    }
  }
}

void Client::Pump(Route& route) {
  while (!route.queue.empty() && route.weight_in_flight < kLaneWindowBytes) {
    Run& queued = route.queue.front();
    const auto call = calls_.find(queued.call);
    if (call == calls_.end()) {
      route.queue.pop_front();
      continue;
    }
    const std::vector<Piece>& pieces = call->second.request.pieces;
    Run run{queued.call, queued.begin, queued.begin + 1};
    size_t weight = WeightOfPiece(pieces[run.begin]);
    for (; run.end < queued.end && run.end - run.begin < kRequestParts; ++run.end) {
      const Piece& last = pieces[run.end - 1];
      const Piece& piece = pieces[run.end];
      if (piece.offset != last.offset + wire::Padded(last.bytes) ||
          weight + WeightOfPiece(piece) > kRequestBytes) {
        break;
      }
      weight += WeightOfPiece(piece);
    }
    queued.begin = run.end;
    if (queued.begin == queued.end) route.queue.pop_front();
    Send(route, run, weight + 4 * wire::kMessageCost);
  }
}

void Client::Send(Route& route, const Run& run, uint64_t weight) {
  Call& call = calls_.at(run.call);
  const TableCall& request = call.request;
  parts_.clear();
  for (size_t index = run.begin; index < run.end; ++index) {
    const Piece& piece = request.pieces[index];
    const Sequences& sequences = sequences_[piece.partition];
    uint64_t sequence = call.sequences[index];
    // A read need not wait for a write that was given up.
    if (sequence < sequences.watermark) sequence = std::min(sequence, sequences.acknowledged);
    parts_.emplace_back(sequence, sequences.watermark, piece.chunk, piece.bytes, piece.partition,
                        piece.keys);
    call.states[index] = PieceState::kSent;
  }
  const size_t from = request.pieces[run.begin].offset;
  const Piece& last = request.pieces[run.end - 1];
  rpc::Message message =
      PackRequest({request.table, call.step, request.argument, writer_, generation_, request.kind},
                  parts_, request.source(from, last.offset + last.bytes - from));
  message.trace = request.trace;

  // A link that is merely slow gets longer each time.
  const Duration timeout = config_.heartbeat_timeout * (1 << std::min(route.timeouts, 3));
  const uint64_t attempt = ++last_attempt_;
  route.weight_in_flight += weight;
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
  route.weight_in_flight -= entry.mapped().weight;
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
      call.waits_for = result.status().message();
      excused = true;
    } else if (result.status().code() == kRetry) {
      trouble = result.status();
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
    return;
  }
  route.failures = 0;
  if (route.attempts.empty()) route.timeouts = 0;
  Pump(route);
  if (found != calls_.end() && found->second.pieces_left == 0) Complete(run.call, {});
}

void Client::StartOver(Route& route, Duration pause) {
  route.attempts.clear();
  route.queue.clear();
  route.weight_in_flight = 0;
  route.paused = true;
  route.pause_timer.After(pause, [this, &route] {
    route.paused = false;
    for (auto call = calls_.begin(); call != calls_.end() && call->first <= released_; ++call) {
      Enqueue(call->first, &route);
    }
    Pump(route);
  });
}

}  // namespace gradwire::ps
