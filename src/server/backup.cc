#include "server/backup.h"

#include <limits>

#include "base/buffers.h"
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
  // A new primary may lack the last writes of the old one. Once it has them too, this copy need not
  // be replaced by a snapshot.
  PooledVector<Buffer> payloads;
  if (replica_.log.Continues({head.index(), head.index_epoch()}) &&
      position.index - head.index() <= kRequestParts) {
    for (uint64_t index = head.index() + 1; index <= position.index; ++index) {
      position.entries.push_back(replica_.Describe(index, replica_.ticket, head.attempt()));
      payloads.push_back(replica_.log.at(index).op.payload);
    }
  }
  return rpc::Message{.head = rpc::Head(wire::Pack(position).text()),
                      .payload = Concatenate(payloads)};
}

Status Backup::Install(const fb::Replication& head, const Buffer& payload) {
  if (head.piece() != next_piece_ || (next_piece_ > 0 && incoming_ == nullptr))
    return {kRetry, "a piece of the snapshot is missing"};
  // Running out of memory would lose this server's other copies, so it goes without this one.
  if (lane_.memory.RoomFor(payload.size(), 0, lane_.server_shards()) !=
      MemoryBudget::Room::kPlenty) {
    incoming_.reset();
    return lane_.memory.Refusal();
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
  if (Status followed = replica_.Follow(entry, std::move(op), found); !followed.ok()) {
    lane_.fail(followed);
    greeting_.second = std::numeric_limits<uint64_t>::max();
    return followed;
  }
  replica_.log.Trim(entry.trimmed());
  return {};
}

}  // namespace gradwire::ps
