#include "ps/partition.h"

#include <array>
#include <bit>
#include <cmath>

#include "ps/finite.h"
#include "wire/codec.h"

namespace gradwire::ps {

Partition::Partition(ShardContext& context, const cluster::Layout& layout, uint32_t number)
    : layout_(layout),
      shards_(context, layout.partitions),
      quorum_(layout, static_cast<int>(number) / layout.partitions),
      rounds_(layout, number, shards_),
      incoming_(context, layout.partitions) {}

std::optional<Status> Partition::Check(const Op& write) const {
  const bool internal = write.kind == OpKind::Leave || write.kind == OpKind::BeginRound ||
                        write.kind == OpKind::EndRound;
  if (internal || write.sequence == 0)
    return Status(Code::kInvalidArgument, "a write is malformed");
  if (auto answer = writers_.Check(write)) return answer;
  if (quorum_.Excludes(write.writer, write.generation)) {
    return Fail(Code::kAborted, NodeId{Role::kWorker, write.writer}, " has left the job");
  }
  if (Status room = CheckStagingRoom(write); !room.ok()) return room;
  return {};
}

Status Partition::Apply(const Op& write) {
  Status result = CatchingRules([&] { return Execute(write); });
  if (write.sequence != 0) writers_.Record(write, result);
  return result;
}

Status Partition::Execute(const Op& op) {
  switch (op.kind) {
    case OpKind::Create:
      return Create(op);
    case OpKind::Push:
    case OpKind::PushPull:
    case OpKind::Set:
    case OpKind::Erase:
    case OpKind::SetLearningRate: {
      const auto shard = shards_.Find(op.table);
      return shard.ok() ? Update(op, **shard) : shard.status();
    }
    case OpKind::Prepare:
    case OpKind::Load:
    case OpKind::LoadValues:
    case OpKind::LoadState:
    case OpKind::Switch:
    case OpKind::Discard:
      return ExecuteRestoreOp(op);
    case OpKind::BeginRound:
      rounds_.Begin();
      return {};
    case OpKind::Merge:
      return rounds_.Merge(op);
    case OpKind::EndRound:
      ++progress_;
      return rounds_.End(op);
    case OpKind::Flush:
      rounds_.Flush();
      return {};
    default:
      const bool by_worker = op.kind >= OpKind::SetState && op.kind <= OpKind::Leave;
      GW_RETURN_IF_ERROR(by_worker ? ExecuteWorkerOp(op) : ExecuteSchedulerOp(op));
      // With several groups, one that has left or joined changes the floor.
      if (op.kind != OpKind::Step && op.kind != OpKind::SetState) ++progress_;
      Advance(quorum_.Due());
      return {};
  }
}

Status Partition::CheckGroups(const table::Spec& spec) const {
  const SparseOptions& options = spec.options;
  if (layout_.server_groups > 1 &&
      (options.admit_after > 1 || options.evict_idle_steps > 0 || options.max_bytes > 0)) {
    return {Code::kInvalidArgument, "admission, eviction and a cap need a single server group"};
  }
  return {};
}

Status Partition::Create(const Op& op) {
  const auto spec = table::Spec::FromJson(op.payload.text());
  GW_RETURN_IF_ERROR(spec.ok() ? CheckGroups(*spec) : spec.status());
  return shards_.Open(*spec);
}

Status Partition::Update(const Op& op, table::Shard& shard) {
  const table::Spec& spec = shard.spec();
  if (op.kind == OpKind::SetLearningRate) {
    const auto lr = std::bit_cast<double>(op.argument);
    if (!std::isfinite(lr) || lr < 0) {
      return Fail(Code::kInvalidArgument, "a learning rate must be finite and not negative");
    }
    if (spec.synchronous() && CheckOpenStep(op).ok()) {
      Stage(op);
    } else {
      shard.SetLearningRate(lr);
    }
    return {};
  }

  const auto rows = shards_.Decode(op, spec);
  GW_RETURN_IF_ERROR(rows);
  if (op.kind == OpKind::Erase) {
    rounds_.Overwritten(shard, rows->keys, true);
    shard.Erase(rows->keys);
    return {};
  }
  // An asynchronous table's rows age by the furthest worker's steps, whoever wrote them.
  const uint64_t step = FollowsLead(spec) ? std::max(op.step, quorum_.lead()) : op.step;
  if (op.kind == OpKind::Set) {
    rounds_.Overwritten(shard, rows->keys, false);
    return shard.Set(rows->keys, rows->values, step);
  }
  if (spec.synchronous()) {
    GW_RETURN_IF_ERROR(CheckOpenStep(op));
    trained_ = true;
    Stage(op);
    return {};
  }
  // The worker has checked every other kind of push, before it sent any part of it.
  if (spec.dense()) GW_RETURN_IF_ERROR(CheckFinite(spec, rows->keys, rows->values));
  trained_ = true;
  rounds_.Touch(shard, rows->keys);
  rounds_.CountUpdate();
  return shard.Push(rows->keys, rows->values, step);
}

Result<Buffer> Partition::Answer(const Op& op) const {
  switch (op.kind) {
    case OpKind::Pull:
    case OpKind::Scan:
    case OpKind::Usage:
    case OpKind::LearningRate:
      GW_RETURN_IF_ERROR(writers_.CheckRead(op));
      return Read(op);
    case OpKind::State:
      GW_RETURN_IF_ERROR(writers_.CheckRead(op));
      return states_.At(op.writer, op.step);
    case OpKind::Step:
      GW_RETURN_IF_ERROR(CheckHeard(op));
      return Buffer();
    case OpKind::PushPull:
      return Read(op);
    case OpKind::Join:
      return wire::Pack(ClocksWithRatesOf(op.writer));
    case OpKind::Survey:
    case OpKind::Level:
    case OpKind::Hold:
      return wire::Pack(Clocks());
    case OpKind::Capture:
      if (capture_ != nullptr && capture_->save == op.argument) return capture_->description;
      return Status(Code::kCancelled, "a partition moved during the save");
    case OpKind::Merge:
      return rounds_.Answer(op);
    case OpKind::Flush:
      if (rounds_.flushed()) return Buffer();
      return Status(kWaiting, "the master server group");
    default:
      if (IsWrite(op.kind)) return Buffer();
      return Status(Code::kInvalidArgument, "a read is of an unknown kind");
  }
}

Result<Buffer> Partition::Read(const Op& op) const {
  const auto found = shards_.Find(op.table);
  GW_RETURN_IF_ERROR(found);
  const table::Shard& shard = **found;
  if (op.kind == OpKind::Usage) {
    const std::array<uint64_t, 2> usage = {shard.rows(), shard.bytes()};
    return Buffer::Copy(std::as_bytes(std::span(usage)));
  }
  if (op.kind == OpKind::LearningRate) {
    const double rate = LearningRateIn(op, shard);
    return Buffer::Copy(std::as_bytes(std::span(&rate, 1)));
  }
  GW_RETURN_IF_ERROR(CheckVisible(op, shard.spec()));
  if (op.kind == OpKind::Scan) {
    table::ScanPage page = shard.Scan(op.argument);
    return PackRows({op.table, {std::move(page.keys), std::move(page.values)}, page.next});
  }
  const auto rows = shards_.Decode(op, shard.spec());
  GW_RETURN_IF_ERROR(rows);
  return shards_.Read(shard, rows->keys);
}

}  // namespace gradwire::ps
