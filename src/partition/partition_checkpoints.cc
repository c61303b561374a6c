// The part of a Partition that captures its tables for a save, and replaces them in a restore.
#include "partition/clocks.h"
#include "partition/partition.h"
#include "wire/codec.h"

namespace gradwire::ps {

Status Partition::TakeCapture(const Op& op) {
  const auto clocks = wire::Unpack<fb::ClocksT>(op.payload.text());
  GW_RETURN_IF_ERROR(clocks);
  if (step_clock_.held_for() != op.argument) {
    return {Code::kCancelled, "the partitions took too long to agree on a step"};
  }
  Advance(step_clock_.CatchUp(*clocks));
  step_clock_.Hold(0);
  // Workers that wait in a save have pulled this step's values, so their edits disturb nobody.
  for (const fb::GroupClock& group : clocks->groups) {
    if (clocks->requested) ApplyEdits(group.group(), step_clock_.applied(group.group()));
  }

  fb::CapturedT description;
  description.tables = shards_.Describe();
  // A restored job is to go on with settings that have been made for the step after the saved ones.
  Op next;
  next.step = step_clock_.applied(step_clock_.GroupOf(0));
  for (auto image = description.tables.begin(); const auto& [id, shard] : shards_.all()) {
    next.table = id;
    (*image++)->tuning = SettingsIn(next, *shard).Numbers();
  }
  description.clocks = std::make_unique<fb::ClocksT>(Clocks());
  for (const fb::RankClock& clock : description.clocks->ranks) {
    const StateParts parts = states_.At(clock.rank(), SavedSteps(*clocks, layout_, clock.rank()));
    if (parts.empty()) continue;
    description.states.push_back(std::make_unique<fb::WorkerStateT>(DescribeState(parts)));
    description.states.back()->rank = clock.rank();
  }
  if (failed_steps_.empty()) description.clocks->ranks.clear();
  Capture capture{op.argument, wire::Pack(description)};
  for (const auto& [id, shard] : shards_.all()) capture.tables.push_back(shard->TakeSnapshot());
  capture_ = std::make_shared<const Capture>(std::move(capture));
  return {};
}

Status Partition::ExecuteRestoreOp(const Op& op) {
  // A restarted scheduler repeats a switch that may have reached only some partitions.
  if (op.kind == OpKind::Switch && op.argument == restored_ && restored_ != 0) return {};
  if (op.argument < attempt_) return {Code::kCancelled, "the restore has been begun again"};
  if (op.argument > attempt_) DropIncoming(op.argument);
  switch (op.kind) {
    case OpKind::Prepare:
      return Prepare(op);
    case OpKind::LoadState: {
      const auto parts = UnpackState(op.payload.text());
      return parts.ok() && op.writer >= 0 ? incoming_states_.Set(op.writer, 0, *parts)
                                          : parts.status();
    }
    case OpKind::Switch:
      return Switch(op);
    case OpKind::Discard:
      DropIncoming(op.argument + 1);
      return {};
    default:
      return LoadIncoming(op);
  }
}

Status Partition::Prepare(const Op& op) {
  const auto image = wire::Unpack<fb::TableImageT>(op.payload.text());
  const auto spec = image.ok() ? store::Spec::FromJson(image->spec) : image.status();
  GW_RETURN_IF_ERROR(spec.ok() ? CheckGroups(*spec) : spec.status());
  if (image->origin == fb::Origin::Opened) return {Code::kInvalidArgument, "a table is malformed"};
  GW_RETURN_IF_ERROR(incoming_.Add(*image, kIncoming));
  return incoming_.Match(spec->id ^ kIncoming, shards_);
}

Status Partition::LoadIncoming(const Op& op) {
  const auto batches = UnpackRows(op.payload.text());
  GW_RETURN_IF_ERROR(batches);
  for (const TableRows& batch : *batches) {
    const auto shard = incoming_.Find(batch.table ^ kIncoming);
    GW_RETURN_IF_ERROR(shard);
    GW_RETURN_IF_ERROR(op.kind == OpKind::Load ? (*shard)->Load(batch.rows)
                                               : (*shard)->LoadValues(batch.rows));
  }
  return {};
}

Status Partition::Switch(const Op& op) {
  const auto clocks = wire::Unpack<fb::ClocksT>(op.payload.text());
  GW_RETURN_IF_ERROR(clocks);
  // Another thread may have opened a table while the rows were coming.
  for (const auto& [id, shard] : incoming_.all()) GW_RETURN_IF_ERROR(incoming_.Match(id, shards_));
  for (const auto& [id, shard] : incoming_.all()) rounds_.Forget(id ^ kIncoming);
  shards_.TakeOver(incoming_);
  states_ = std::move(incoming_states_);
  DropIncoming(op.argument + 1);

  step_clock_.Rewind(clocks->ranks);
  step_clock_.Hold(0);  // A save that has chosen a step of the old model begins again.
  staged_.clear();
  staged_bytes_ = 0;
  measured_step_.reset();
  failed_steps_.clear();
  trained_ = false;
  restored_ = op.argument;
  ++progress_;
  Advance(step_clock_.Due());
  return {};
}

void Partition::DropIncoming(uint64_t next_attempt) {
  attempt_ = next_attempt;
  incoming_.Clear();
  incoming_states_ = {};
}

}  // namespace gradwire::ps
