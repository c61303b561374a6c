// The part of a Partition that copies it to another server.
#include "ps/partition.h"
#include "wire/codec.h"

namespace gradwire::ps {

PartitionSnapshot Partition::TakeSnapshot() {
  fb::PartitionImageT image;
  image.tables = shards_.Describe();
  image.training = training_;
  writers_.Save(image);
  image.clocks = std::make_unique<fb::ClocksT>(quorum_.Save());
  image.rounds = std::make_unique<fb::RoundsImageT>(rounds_.Save());
  for (const auto& [rank, states] : states_) {
    for (const auto& [step, bytes] : states) {
      fb::WorkerStateT& state = *image.states.emplace_back(std::make_unique<fb::WorkerStateT>());
      state.rank = rank;
      state.step = step;
      state.state = wire::ToBytes(bytes.text());
    }
  }
  for (const auto& [where, failure] : failed_steps_) {
    fb::FailedStepT& failed = *image.failed_steps.emplace_back(std::make_unique<fb::FailedStepT>());
    std::tie(failed.table_id, failed.group) = where;
    failed.refusal = std::make_unique<fb::RefusalT>();
    failed.refusal->sequence = failure.first;
    failed.refusal->code = static_cast<uint8_t>(failure.second.code());
    failed.refusal->message = failure.second.message();
  }

  PartitionSnapshot snapshot{wire::Pack(image)};
  for (const auto& [key, ops] : staged_)
    snapshot.staged.insert(snapshot.staged.end(), ops.begin(), ops.end());
  for (const auto& [id, shard] : shards_.all()) snapshot.tables.push_back(shard->TakeSnapshot());
  return snapshot;
}

Status Partition::LoadImage(std::string_view bytes) {
  const auto image = wire::Unpack<fb::PartitionImageT>(bytes);
  GW_RETURN_IF_ERROR(image);
  if (!image->clocks || !image->rounds) return {Code::kInvalidArgument, "a snapshot is malformed"};
  for (const auto& table : image->tables) {
    const auto spec = table::Spec::FromJson(table->spec);
    const auto shard = spec.ok() ? shards_.Create(*spec) : spec.status();
    GW_RETURN_IF_ERROR(shard);
    (*shard)->SetLearningRate(table->learning_rate);
  }
  training_ = image->training;
  writers_.Load(*image);
  quorum_.Load(*image->clocks);
  for (const auto& state : image->states) {
    if (state->rank >= 0)
      states_[state->rank][state->step] = Buffer::Copy(wire::ToText(state->state));
  }
  for (const auto& failed : image->failed_steps) {
    if (const auto& refusal = failed->refusal) {
      failed_steps_[{failed->table_id, failed->group}] = {
          refusal->sequence, wire::UnpackStatus(refusal->code, refusal->message)};
    }
  }
  return rounds_.Load(*image->rounds);
}

Status Partition::LoadStaged(Op op) {
  if (op.kind != OpKind::Push && op.kind != OpKind::PushPull &&
      op.kind != OpKind::SetLearningRate) {
    return {Code::kInvalidArgument, "a snapshot stages a write that no step applies"};
  }
  Stage(std::move(op));
  return {};
}

Status Partition::LoadRows(std::string_view bytes) {
  const auto batches = UnpackRows(bytes);
  GW_RETURN_IF_ERROR(batches);
  for (const TableRows& batch : *batches) {
    const auto shard = shards_.Find(batch.table);
    GW_RETURN_IF_ERROR(shard.ok() ? (*shard)->Load(batch.rows) : shard.status());
  }
  return {};
}

}  // namespace gradwire::ps
