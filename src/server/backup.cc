#include "server/backup.h"

#include <limits>

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

Status NotLatest() { return {kRetry, "that is not the latest greeting"}; }

}  // namespace

Result<rpc::Message> Backup::Handle(const fb::Replication& head, const rpc::Message& message) {
  const std::pair greeting(head.epoch(), head.attempt());
  if (message.method == rpc::Method::Greet && greeting > greeting_) return Greet(head);
  if (message.method == rpc::Method::Greet || greeting != greeting_) return NotLatest();
  GW_RETURN_IF_ERROR(Install(head, message.payload));
  return rpc::Message();
}

Result<rpc::Message> Backup::Greet(const fb::Replication& head) {
  greeting_ = {head.epoch(), head.attempt()};
  incoming_.reset();
  next_piece_ = 0;
  fb::ReplicationT position;
  position.index = replica_.log.last().index;
  position.index_epoch = replica_.log.last().epoch;
  position.empty = replica_.state == nullptr;
  return rpc::Message{.head = rpc::Head(wire::Pack(position).text())};
}

Status Backup::Install(const fb::Replication& head, const Buffer& payload) {
  if (head.piece() != next_piece_ || (next_piece_ > 0 && incoming_ == nullptr))
    return {kRetry, "a piece of the snapshot is missing"};
  // Running out of memory would lose this server's other copies, so it goes without this one.
  if (lane_.memory.RoomFor(payload.size(), 0) != MemoryBudget::Room::kPlenty) {
    incoming_.reset();
    return {kRetry, std::string(lane_.memory.Refusal().message())};
  }
  Status loaded;
  if (next_piece_++ == 0) {
    incoming_ = std::make_unique<Partition>(lane_.shards, lane_.view().layout, replica_.partition);
    loaded = incoming_->LoadImage(payload.text());
  } else if (head.op() != nullptr && head.part() != nullptr) {
    loaded = incoming_->LoadStaged(Op::FromWire(*head.op(), *head.part(), payload, 0));
  } else if (!payload.empty()) {
    loaded = incoming_->LoadRows(payload.text());
  } else {
    replica_.state = std::move(incoming_);
    replica_.log = OpLog({head.index(), head.index_epoch()});
  }
  if (!loaded.ok()) {
    incoming_.reset();
    lane_.fail(loaded.WithContext(StrCat("cannot take a copy of partition ", replica_.partition)));
  }
  return loaded;
}

Status Backup::Append(const fb::LogEntry& entry, Op&& op, const store::FoundRows& found) {
  if (std::pair(entry.epoch(), entry.attempt()) != greeting_) return NotLatest();
  if (replica_.state == nullptr || entry.index() != replica_.log.last().index + 1)
    return {kRetry, "a log entry is missing"};
  const Status result = replica_.state->Apply(op, found);
  if (static_cast<uint8_t>(result.code()) != entry.code()) {
    const Status cause = Fail(Code::kInternal, "a write to partition ", replica_.partition,
                              " had another result here than on its primary (", result,
                              "); do all servers have the same optimizers?");
    lane_.fail(cause);
    greeting_.second = std::numeric_limits<uint64_t>::max();
    return cause;
  }
  replica_.log.Append({entry.index_epoch(), result.code(), std::move(op)});
  replica_.log.Trim(entry.trimmed());
  return {};
}

}  // namespace gradwire::ps
