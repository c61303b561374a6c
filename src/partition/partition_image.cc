// The part of a Partition that copies it to another server.
#include "partition/partition.h"
#include "wire/codec.h"

namespace gradwire::ps {

PartitionSnapshot Partition::TakeSnapshot() {
  fb::PartitionImageT image;
  image.tables = shards_.Describe();
  writers_.Save(image);
  image.clocks = std::make_unique<fb::ClocksT>(Clocks());
  image.rounds = std::make_unique<fb::RoundsImageT>(rounds_.Save());
  image.states = states_.Save();
  image.drops = shards_.SaveDrops();
  image.attempt = attempt_;
  image.incoming_tables = incoming_.Describe();
  image.incoming_states = incoming_states_.Save();

  PartitionSnapshot snapshot{wire::Pack(image)};
  for (const auto& [key, ops] : staged_)
    snapshot.staged.insert(snapshot.staged.end(), ops.begin(), ops.end());
  for (const Shards* shards : {&shards_, &incoming_}) {
    for (const auto& [id, shard] : shards->all()) snapshot.tables.push_back(shard->TakeSnapshot());
  }
  return snapshot;
}

Status Partition::LoadImage(std::string_view bytes) {
  const auto image = wire::Unpack<fb::PartitionImageT>(bytes);
  GW_RETURN_IF_ERROR(image);
  if (!image->clocks || !image->rounds) return {Code::kInvalidArgument, "a snapshot is malformed"};
  for (const fb::DropCount& drops : image->drops)
    GW_RETURN_IF_ERROR(shards_.Drop(drops.table_id(), drops.count()));
  for (const auto& table : image->tables) GW_RETURN_IF_ERROR(shards_.Add(*table));
  for (const auto& table : image->incoming_tables)
    GW_RETURN_IF_ERROR(incoming_.Add(*table, kIncoming));
  writers_.Load(*image);
  step_clock_.Load(*image->clocks);
  for (const auto& failed : image->clocks->failed_steps) failed_steps_.push_back(*failed);
  trained_ = image->clocks->trained;
  restored_ = image->clocks->restored;
  GW_RETURN_IF_ERROR(states_.Load(image->states));
  attempt_ = image->attempt;
  GW_RETURN_IF_ERROR(incoming_states_.Load(image->incoming_states));
  return rounds_.Load(*image->rounds);
}

Status Partition::LoadStaged(Op op) {
  if (!IsStageable(op.kind)) {
    return {Code::kInvalidArgument, "a snapshot stages a write that no step applies"};
  }
  Stage(std::move(op));
  return {};
}

Status Partition::LoadRows(std::string_view bytes) {
  const auto batches = UnpackRows(bytes);
  GW_RETURN_IF_ERROR(batches);
  for (const TableRows& batch : *batches) {
    const bool incoming = incoming_.all().contains(batch.table);
    const auto shard = (incoming ? incoming_ : shards_).Find(batch.table);
    GW_RETURN_IF_ERROR(shard.ok() ? (*shard)->Load(batch.rows) : shard.status());
  }
  return {};
}

}  // namespace gradwire::ps
