#include "partition/incoming_restore.h"

#include "wire/codec.h"

namespace gradwire::ps {

Status IncomingRestore::EnterAttempt(uint64_t attempt) {
  if (attempt < attempt_) return {Code::kCancelled, "the restore has been begun again"};
  if (attempt > attempt_) Reset(attempt);
  return {};
}

void IncomingRestore::Reset(uint64_t next_attempt) {
  attempt_ = next_attempt;
  shards_.Clear();
  states_ = {};
}

Status IncomingRestore::Apply(const Op& op) {
  if (Is<ops::Discard>(op.kind)) {
    Reset(attempt_ + 1);
    return {};
  }
  if (Is<ops::LoadState>(op.kind)) {
    GW_ASSIGN(const StateParts parts, UnpackState(op.payload.text()));
    return op.writer >= 0 ? states_.Set(op.writer, 0, parts) : Status();
  }
  if (Is<ops::Prepare>(op.kind)) {
    GW_ASSIGN(const auto image, wire::Unpack<fb::TableImageT>(op.payload.text()));
    GW_ASSIGN(const auto spec, store::Spec::FromJson(image.spec));
    GW_RETURN_IF_ERROR(shards_.Add(image, kIncoming));
    return shards_.Match(spec.id ^ kIncoming, open_);
  }
  GW_ASSIGN(auto batches, UnpackRows(op.payload.text()));
  for (TableRows& batch : batches) {
    GW_RETURN_IF_ERROR(shards_.LoadSaved(batch.table ^ kIncoming, std::move(batch.rows),
                                         Is<ops::LoadValues>(op.kind)));
  }
  return {};
}

Status IncomingRestore::Switch(WorkerStates& states, Rounds& rounds) {
  // A program may have opened a table while the rows were arriving.
  for (const auto& [id, shard] : shards_.all()) GW_RETURN_IF_ERROR(shards_.Match(id, open_));
  for (const auto& [id, shard] : shards_.all()) rounds.Forget(id ^ kIncoming);
  open_.TakeOver(shards_);
  states = std::move(states_);
  Reset(attempt_ + 1);
  return {};
}

Status IncomingRestore::Overlay(Rounds& rounds) {
  for (const auto& [id, shard] : shards_.all()) rounds.Forget(id ^ kIncoming);
  Status laid = open_.Overlay(shards_);
  Reset(attempt_ + 1);
  return laid;
}

void IncomingRestore::Save(fb::PartitionImageT& image) const {
  image.attempt = attempt_;
  image.incoming_tables = shards_.Describe();
  image.incoming_states = states_.Save();
}

Status IncomingRestore::Load(const fb::PartitionImageT& image) {
  attempt_ = image.attempt;
  SetTime(image.time);
  for (const auto& table : image.incoming_tables)
    GW_RETURN_IF_ERROR(shards_.Add(*table, kIncoming));
  return states_.Load(image.incoming_states);
}

}  // namespace gradwire::ps
