#include "partition/partition.h"

#include <array>
#include <cmath>

#include "base/hash.h"
#include "partition/finite.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

template <typename T>
Buffer BytesOf(const T& numbers) {
  return Buffer::Copy(std::as_bytes(std::span(numbers)));
}

// A sum does not depend on the order of the rows, or on how they are shared among partitions.
uint64_t ChecksumOf(store::Shard& shard) {
  const auto rows = shard.TakeSnapshot();
  const size_t dim = shard.spec().options.dim;
  uint64_t sum = 0;
  for (uint64_t cursor = 0; const auto batch = rows->Read(cursor, store::Column::kValues);) {
    for (size_t i = 0; i < batch->values.size() / dim; ++i) {
      const auto* row = reinterpret_cast<const char*>(&batch->values[i * dim]);
      sum += Mix(Mix(batch->keys[i]) ^ HashBytes({row, dim * sizeof(float)}));
    }
  }
  return sum;
}

}  // namespace

Partition::Partition(ShardContext& context, const cluster::Layout& layout, uint32_t number)
    : layout_(layout),
      shards_(context, layout.partitions),
      step_clock_(layout, static_cast<int>(number) / layout.partitions),
      rounds_(layout, number, shards_),
      incoming_(context, layout.partitions) {}

std::optional<Status> Partition::Check(const Op& write) const {
  const bool internal = write.kind == OpKind::Leave || write.kind == OpKind::BeginRound ||
                        write.kind == OpKind::EndRound || write.kind == OpKind::Refuse;
  if (internal || write.sequence == 0)
    return Status(Code::kInvalidArgument, "a write is malformed");
  if (auto answer = writers_.Check(write)) return answer;
  if (step_clock_.Excludes(write.writer, write.generation)) {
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
    case OpKind::Drop: {
      if (op.drops < shards_.drops(op.table)) return {};
      const bool exists = shards_.Find(op.table).ok();
      GW_RETURN_IF_ERROR(Drop(op.table, op.drops + 1));
      return exists ? Status() : Status(Code::kNotFound, "there is no such table");
    }
    case OpKind::Push:
    case OpKind::PushPull:
    case OpKind::Set:
    case OpKind::Erase:
    case OpKind::Edit:
    case OpKind::Offer:
    case OpKind::Tune: {
      const auto shard = shards_.Find(op);
      return shard.ok() ? Update(op, **shard) : shard.status();
    }
    case OpKind::Retract:
      for (auto& [key, ops] : staged_) {
        Unstage(ops, [&op](const Op& staged) {
          return staged.writer == op.writer && staged.generation == op.generation &&
                 staged.sequence == op.chunk;
        });
      }
      return {};
    case OpKind::Refuse:
      return {Code::kResourceExhausted, std::string(op.payload.text())};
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
      // A Measure may be waiting for this worker.
      if (op.kind == OpKind::Step && measured_step_ >= op.step) ++progress_;
      Advance(step_clock_.Due());
      return {};
  }
}

Status Partition::CheckGroups(const store::Spec& spec) const {
  const SparseOptions& options = spec.options;
  if (layout_.server_groups > 1 &&
      (options.admit_after > 1 || options.evict_idle_steps > 0 || options.max_bytes > 0)) {
    return {Code::kInvalidArgument, "admission, eviction and a cap need a single server group"};
  }
  return {};
}

Status Partition::Create(const Op& op) {
  const auto spec = store::Spec::FromJson(op.payload.text());
  GW_RETURN_IF_ERROR(spec.ok() ? CheckGroups(*spec) : spec.status());
  if (op.drops < shards_.drops(spec->id))
    return {Code::kNotFound, "the table was dropped while it was being opened; open it again"};
  // Another worker's Drop has reached other partitions, and not yet this one.
  if (op.drops > shards_.drops(spec->id)) GW_RETURN_IF_ERROR(Drop(spec->id, op.drops));
  return shards_.Open(*spec);
}

Status Partition::Drop(uint64_t table, uint32_t count) {
  if (layout_.server_groups > 1)
    return {Code::kFailedPrecondition, "to drop a table needs a single server group"};
  GW_RETURN_IF_ERROR(shards_.Drop(table, count));
  for (auto& [key, ops] : staged_)
    Unstage(ops, [table](const Op& op) { return op.table == table; });
  ++progress_;
  return {};
}

Status Partition::Update(const Op& op, store::Shard& shard) {
  const store::Spec& spec = shard.spec();
  // These two go to every server group, and only the worker's own has its steps.
  if (op.kind == OpKind::Tune || op.kind == OpKind::Edit) {
    const auto numbers = op.payload.as<double>();
    if (!spec.synchronous() || !CheckOpenStep(op).ok())
      return op.kind == OpKind::Tune ? shards_.Tune(op.table, numbers) : Edit(op, shard);
    GW_RETURN_IF_ERROR(op.kind == OpKind::Tune ? shard.settings().With(numbers).status()
                                               : shards_.Decode(op, spec).status());
    Stage(op);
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
  const uint64_t step = FollowsLead(spec) ? std::max(op.step, step_clock_.lead()) : op.step;
  if (op.kind == OpKind::Set) {
    rounds_.Overwritten(shard, rows->keys, false);
    return shard.Set(rows->keys, rows->values, step);
  }
  if (spec.synchronous()) {
    GW_RETURN_IF_ERROR(CheckOpenStep(op));
    trained_ |= op.kind != OpKind::Offer;
    Stage(op);
    return {};
  }
  if (op.kind == OpKind::Offer)
    return {Code::kInvalidArgument, "only a synchronous table takes an offer"};
  // The worker has checked every other kind of push, before it sent any part of it.
  if (spec.dense()) GW_RETURN_IF_ERROR(CheckFinite(spec, rows->keys, rows->values));
  trained_ = true;
  rounds_.Touch(shard, rows->keys);
  rounds_.CountUpdate();
  return shard.Push(rows->keys, rows->values, step);
}

Status Partition::Edit(const Op& op, store::Shard& shard) {
  const auto rows = shards_.Decode(op, shard.spec());
  GW_RETURN_IF_ERROR(rows);
  std::vector<float> values(rows->values.size());
  shard.Pull(rows->keys, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isnan(rows->values[i])) values[i] = rows->values[i];
  }
  rounds_.Overwritten(shard, rows->keys, false);
  return shard.Set(rows->keys, values, op.step);
}

Result<Buffer> Partition::Answer(const Op& op) const {
  switch (op.kind) {
    case OpKind::Pull:
    case OpKind::Scan:
    case OpKind::Usage:
    case OpKind::Tuning:
    case OpKind::Checksum:
      GW_RETURN_IF_ERROR(writers_.CheckRead(op));
      return Read(op);
    case OpKind::Describe: {
      GW_RETURN_IF_ERROR(writers_.CheckRead(op));
      fb::CatalogT catalog;
      catalog.tables = op.table == 0 ? shards_.Describe() : shards_.Describe(op.table);
      catalog.drops = shards_.drops(op.table);
      return wire::Pack(catalog);
    }
    case OpKind::Measure:
      return AnswerMeasure(op);
    case OpKind::State:
      GW_RETURN_IF_ERROR(writers_.CheckRead(op));
      return PackState(states_.ForRestart(op.writer, op.step));
    case OpKind::Step:
      GW_RETURN_IF_ERROR(CheckHeard(op));
      return Buffer();
    case OpKind::PushPull:
      return Read(op);
    case OpKind::Join:
      return wire::Pack(ClocksWithTuningsOf(op.writer));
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
  const auto found = shards_.Find(op);
  GW_RETURN_IF_ERROR(found);
  const store::Shard& shard = **found;
  if (op.kind == OpKind::Usage) return BytesOf(std::array{shard.rows(), shard.bytes()});
  if (op.kind == OpKind::Tuning) return BytesOf(SettingsIn(op, shard).Numbers());
  GW_RETURN_IF_ERROR(CheckVisible(op, shard.spec()));
  if (op.kind == OpKind::Checksum) return BytesOf(std::array{ChecksumOf(**found)});
  if (op.kind == OpKind::Scan) {
    store::ScanPage page = shard.Scan(op.argument);
    return PackRows({op.table, {std::move(page.keys), std::move(page.values)}, page.next});
  }
  const auto rows = shards_.Decode(op, shard.spec());
  GW_RETURN_IF_ERROR(rows);
  return shards_.Read(shard, rows->keys);
}

}  // namespace gradwire::ps
