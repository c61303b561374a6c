#include "server/backup_stream.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::ps {
using std::chrono::milliseconds;

BackupStream::BackupStream(LaneContext& lane, Replica& replica, const fb::Copy& copy, Task advanced)
    : lane_(lane),
      replica_(replica),
      ticket_(copy.ticket()),
      peer_(lane.view().LaneOf(copy)),
      advanced_(std::move(advanced)),
      counts_(copy.in_sync()) {
  Greet();
}

void BackupStream::Greet() {
  ++attempt_;
  Send(rpc::Method::Greet, {}, nullptr, {},
       [this](const rpc::Message& reply) { OnGreeted(reply); });
}

void BackupStream::OnGreeted(const rpc::Message& reply) {
  const auto position = wire::Unpack<fb::ReplicationT>(reply.head);
  if (!position.ok()) return StartOver(position.status());
  if (!position->empty && replica_.log.Continues({position->index, position->index_epoch}))
    return BeginStream(position->index);
  stage_ = Stage::kInstalling;
  transfer_ = {replica_.state->TakeSnapshot(), replica_.log.last()};
  received_ = transfer_->position.index;
  SendPiece();
}

// Only one piece is in flight at a time, since a lane may be sending dozens of snapshots.
void BackupStream::SendPiece() {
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
       [this, last](const rpc::Message&) { last ? BeginStream(received_) : SendPiece(); });
}

void BackupStream::BeginStream(uint64_t from) {
  stage_ = Stage::kStreaming;
  transfer_.reset();
  sent_ = acknowledged_ = from;
  listener_ =
      std::make_shared<Appender::Listener>(std::bind_front(&BackupStream::OnAppended, this));
  if (new_copy_ && !goal_) goal_ = replica_.log.last().index;
  SendLog();
  OnAcknowledged(from);
}

void BackupStream::SendLog() {
  while (stage_ == Stage::kStreaming && sent_ < replica_.log.last().index) {
    if (sent_ == acknowledged_) last_progress_ = lane_.Now();
    const auto& [epoch, result, op] = replica_.log.at(++sent_);
    // A write that the primary made by itself names no partition.
    const fb::Part part(op.sequence, op.watermark, op.chunk, op.payload.size(), replica_.partition,
                        op.keys);
    lane_.appender->Add(peer_,
                        {op.WireHead(), part, ticket_, attempt_, sent_, replica_.log.trimmed(),
                         epoch_, epoch, static_cast<uint8_t>(result)},
                        op, listener_);
  }
}

void BackupStream::OnAppended(uint64_t index, const Status& result) {
  if (!result.ok()) return StartOver(result);
  last_progress_ = lane_.Now();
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
  advanced_();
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
  retry_timer_.After(pause_, [this] { Greet(); });
  if (cause.code() == Code::kDeadlineExceeded) lane_.endpoint.DisconnectSilent(peer_);
}

// Reports a backup that only this primary cannot reach. The scheduler notices a dead one sooner.
void BackupStream::Tick() {
  const bool idle = stage_ == Stage::kStreaming && sent_ == acknowledged_;
  const Duration stuck = lane_.Now() - last_progress_;
  if (idle || stuck < 2 * lane_.config.heartbeat_timeout) return;
  if (!std::exchange(reported_unreachable_, true)) Report(false);
}

void BackupStream::Report(bool caught_up) {
  lane_.report({.partition = replica_.partition,
                .epoch = epoch_,
                .ticket = ticket_,
                .caught_up = caught_up});
}

}  // namespace gradwire::ps
