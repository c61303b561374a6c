#include "server/backup_stream.h"

#include <algorithm>

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

using std::chrono::milliseconds;

// After each piece of a snapshot, the stream rests this many times as long as the piece took.
constexpr int kRestsForPiece = 3;
// A new copy gets the log that it has missed in steps of this size, as other entries queue behind
// it.
constexpr uint64_t kCatchUpBytes = 256 * limits::kKiB;

}  // namespace

BackupStream::BackupStream(LaneContext& lane, Replica& replica, const fb::Copy& copy,
                           Listeners listeners)
    : lane_(lane),
      replica_(replica),
      ticket_(copy.ticket()),
      peer_(lane.view().LaneOf(copy)),
      listeners_(std::move(listeners)),
      counts_(copy.in_sync()) {
  Greet();
}

void BackupStream::Greet() {
  ++attempt_;
  fb::ReplicationT head;
  head.index = replica_.log.last().index;
  head.index_epoch = replica_.log.last().epoch;
  Send(rpc::Method::Greet, std::move(head), nullptr, {},
       [this](const rpc::Message& reply) { OnGreeted(reply); });
}

void BackupStream::OnGreeted(const rpc::Message& reply) {
  const auto position = wire::Unpack<fb::ReplicationT>(reply.head);
  if (!position.ok()) return StartOver(position.status());
  auto ahead = UnpackEntries(position->entries, reply);
  if (!ahead.ok()) return StartOver(ahead.status());
  if (!ahead->ops.empty()) listeners_.ahead(std::move(*ahead));
  greeted_ = true;
  if (!position->empty && replica_.log.Continues({position->index, position->index_epoch}))
    return BeginStream(position->index);
  stage_ = Stage::kInstalling;
  transfer_ = {replica_.state->TakeSnapshot(), replica_.log.last()};
  received_ = transfer_->position.index;
  SendPiece();
  listeners_.advanced();
}

void BackupStream::SendPiece() {
  const Time sent = lane_.Now();
  Transfer& transfer = *transfer_;
  PartitionSnapshot& snapshot = transfer.snapshot;
  fb::ReplicationT head;
  head.piece = transfer.pieces++;
  head.index = transfer.position.index;
  head.index_epoch = transfer.position.epoch;

  Buffer payload = head.piece == 0 ? snapshot.image : Buffer();
  const Op* staged = nullptr;
  if (head.piece > 0 && transfer.staged < snapshot.staged.size()) {
    staged = &snapshot.staged[transfer.staged++];
    payload = staged->payload;
  }
  if (payload.empty() && staged == nullptr) payload = snapshot.NextRows();
  const bool last = payload.empty() && staged == nullptr;
  Send(rpc::Method::Install, std::move(head), staged, std::move(payload),
       [this, last, sent](const rpc::Message&) { last ? BeginStream(received_) : Rest(sent); });
}

// What a piece takes shows how busy both lanes and the link are, so the rest leaves training most
// of each. While the lane has no requests, the snapshot goes at full speed.
void BackupStream::Rest(Time sent) {
  const Time now = lane_.Now();
  if (!transfer_ || lane_.last_request < std::exchange(transfer_->rested, now) || Urgent())
    return SendPiece();
  pause_timer_.After(std::min(kRestsForPiece * (now - sent), lane_.config.heartbeat_timeout / 2),
                     [this] { SendPiece(); });
}

bool BackupStream::Urgent() const {
  const cluster::View& view = lane_.view();
  const auto stays = [&](const fb::Copy& copy) {
    return copy.in_sync() && view.Server(copy.server()).standing == cluster::Standing::Active;
  };
  return lane_.endpoint.world().stats.leaving.value() != 0 &&
         std::ranges::none_of(view.placements[replica_.partition].copies, stays);
}

void BackupStream::BeginStream(uint64_t from) {
  stage_ = Stage::kStreaming;
  transfer_.reset();
  sent_ = acknowledged_ = from;
  unacknowledged_bytes_ = 0;
  listener_ =
      std::make_shared<Appender::Listener>(std::bind_front(&BackupStream::OnAppended, this));
  if (new_copy_ && !goal_) goal_ = replica_.log.last().index;
  OnAcknowledged(from);
}

void BackupStream::SendLog() {
  while (stage_ == Stage::kStreaming && sent_ < replica_.log.last().index) {
    if (!counts_ && unacknowledged_bytes_ >= kCatchUpBytes) return;
    if (sent_ == acknowledged_) last_progress_ = lane_.Now();
    const Op& op = replica_.log.at(++sent_).op;
    unacknowledged_bytes_ += OpLog::BytesOf(op);
    lane_.appender->Add(peer_, replica_.Describe(sent_, ticket_, attempt_), op, listener_);
  }
}

void BackupStream::OnAppended(uint64_t index, const Status& result) {
  if (!result.ok()) return StartOver(result);
  last_progress_ = lane_.Now();
  unacknowledged_bytes_ -= OpLog::BytesOf(replica_.log.at(index).op);
  OnAcknowledged(index);
}

void BackupStream::OnAcknowledged(uint64_t index) {
  acknowledged_ = received_ = index;
  pause_ = {};
  if (new_copy_ && !counts_ && index >= *goal_) {
    counts_ = true;
    goal_ = replica_.log.last().index;
  }
  if (new_copy_ && counts_ && index >= *goal_) {
    new_copy_ = false;
    Report(true);
  }
  SendLog();
  listeners_.advanced();
}

void BackupStream::Send(rpc::Method method, fb::ReplicationT head, const Op* op, Buffer payload,
                        std::function<void(const rpc::Message&)> replied) {
  head.partition = replica_.partition;
  head.epoch = epoch_;
  head.ticket = ticket_;
  head.attempt = attempt_;
  if (op != nullptr) {
    head.op = std::make_unique<fb::OpHead>(op->WireHead());
    head.part = std::make_unique<fb::Part>(op->WirePart());
  }
  if (method != rpc::Method::Greet) last_progress_ = lane_.Now();
  rpc::Message message{method, rpc::Head(wire::Pack(head).text()), std::move(payload),
                       op != nullptr ? op->trace : 0, /*ordered=*/true};
  call_ = rpc::ScopedCall(
      lane_.endpoint, peer_, std::move(message), lane_.config.heartbeat_timeout,
      [this, method, replied = std::move(replied)](const Result<rpc::Message>& reply) {
        if (reply.status().code() == Code::kResourceExhausted && Urgent()) ReportStranded();
        if (!reply.ok()) return StartOver(reply.status());
        if (method != rpc::Method::Greet) last_progress_ = lane_.Now();
        replied(*reply);
      });
}

void BackupStream::StartOver(const Status& cause) {
  stage_ = Stage::kGreeting;
  transfer_.reset();
  call_ = {};
  listener_.reset();
  pause_ = std::clamp<Duration>(pause_ * 2, milliseconds(1), milliseconds(100));
  pause_timer_.After(pause_, [this] { Greet(); });
  if (cause.code() == Code::kDeadlineExceeded) lane_.endpoint.DisconnectSilent(peer_);
}

// Reports a backup that only this primary cannot reach. The scheduler notices a dead one sooner.
void BackupStream::Tick() {
  const bool idle = stage_ == Stage::kStreaming && sent_ == acknowledged_;
  const Duration stuck = lane_.Now() - last_progress_;
  if (idle || stuck < 2 * lane_.config.heartbeat_timeout) return;
  if (!std::exchange(reported_unreachable_, true)) Report(false);
}

void BackupStream::ReportStranded() {
  if (std::exchange(reported_stranded_, true)) return;
  lane_.report(
      {.partition = replica_.partition, .epoch = epoch_, .ticket = ticket_, .stranded = true});
}

void BackupStream::Report(bool caught_up) {
  lane_.report({.partition = replica_.partition,
                .epoch = epoch_,
                .ticket = ticket_,
                .caught_up = caught_up});
}

}  // namespace gradwire::ps
