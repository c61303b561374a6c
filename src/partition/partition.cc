#include "partition/partition.h"

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/limits.h"
#include "partition/clocks.h"
#include "partition/finite.h"
#include "partition/gradient_norm.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// The room for staged writes, which all partitions share. The step that everybody waits for is
// staged whatever its size, so that workers that run ahead cannot starve it.
constexpr uint64_t kStagingBytes = 256 * limits::kMiB;

Buffer BytesOf(const auto& numbers) { return Buffer::Copy(std::as_bytes(std::span(numbers))); }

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

Status ReportOf(const fb::FailedStepT& failed) {
  return {kFailedStep, std::string(wire::Pack(failed).text())};
}

Status WaitingFor(const std::vector<NodeId>& workers) {
  return {kWaiting, workers.empty() ? "a checkpoint" : Join(workers)};
}

// Only the kinds that make up a restore have an attempt.
constexpr auto kAttemptOf = [](const auto& kind) -> std::optional<uint64_t> {
  if constexpr (requires { kind.attempt; }) return kind.attempt;
  return {};
};

}  // namespace

Partition::Partition(ShardContext& context, const cluster::Layout& layout, uint32_t number)
    : layout_(layout),
      shards_(context, layout.partitions),
      step_clock_(layout, static_cast<int>(number) / layout.partitions),
      rounds_(layout, number, shards_),
      incoming_(context, layout.partitions, shards_) {}

std::optional<Status> Partition::Check(const Op& write) const {
  // Only a primary makes writes of these kinds, and it does not check its own.
  if (Is<ops::Leave, ops::BeginRound, ops::EndRound, ops::Refuse, ops::Elapse>(write.kind) ||
      write.sequence == 0)
    return Status(Code::kInvalidArgument, "a write is malformed");
  if (auto answer = writers_.Check(write)) return answer;
  if (step_clock_.Excludes(write.writer, write.generation))
    return Fail(Code::kAborted, NodeId{Role::kWorker, write.writer}, " has left the job");
  if (step_buffer_.bytes() >= kStagingBytes / layout_.partitions && IsAhead(write))
    return WaitBehind(write);
  return {};
}

bool Partition::MayStepAhead(const Op& step) const {
  return writers_.EndsCleanlyAt(step) && step.writer >= 0 &&
         !step_clock_.Excludes(step.writer, step.generation) && CheckOpenStep(step).ok();
}

const store::RowStore* Partition::StoreSearchedBy(const Op& op) const {
  const store::Shard* shard = shards_.Peek(op.table);
  if (shard == nullptr || op.keys * sizeof(uint64_t) > op.payload.size()) return nullptr;
  // A synchronous table stages a push, and parks a pull that is early.
  if (shard->spec().synchronous() &&
      (IsWrite(op.kind) || op.writer < 0 ||
       step_clock_.applied(step_clock_.GroupOf(op.writer)) < op.step)) {
    return nullptr;
  }
  return shard->row_store();
}

Status Partition::Apply(const Op& write, const store::FoundRows& found) {
  shards_.SetTime(write.time);
  incoming_.SetTime(write.time);
  Status result = CatchOptimizerErrors([&] { return Execute(write, found); });
  if (write.sequence != 0) writers_.Record(write, result);
  return result;
}

Status Partition::Execute(const Op& op, const store::FoundRows& found) {
  const ops::Kind& kind = op.kind;
  if (Is<ops::Push, ops::PushPull, ops::Set, ops::Erase, ops::Keep, ops::Edit, ops::Offer,
         ops::Tune>(kind))
    return Update(op, found);
  if (Is<ops::Create>(kind)) return Create(op);
  if (Is<ops::Elapse>(kind)) return {};
  if (Is<ops::Refuse>(kind)) return {Code::kResourceExhausted, std::string(op.payload.text())};
  if (Is<ops::Merge>(kind)) return rounds_.Merge(op);
  if (const auto attempt = std::visit(kAttemptOf, kind)) return Restore(op, *attempt);

  if (Is<ops::Drop>(kind)) {
    if (op.drops < shards_.drops(op.table)) return {};
    const bool exists = shards_.Find(op.table).ok();
    GW_RETURN_IF_ERROR(Drop(op.table, op.drops + 1));
    if (!exists) return {Code::kNotFound, "there is no such table"};
  } else if (Is<ops::Retract>(kind)) {
    step_buffer_.Unstage([&op](const Op& staged) {
      return staged.writer == op.writer && staged.generation == op.generation &&
             staged.sequence == op.chunk;
    });
  } else if (Is<ops::BeginRound>(kind)) {
    rounds_.Begin();
  } else if (Is<ops::EndRound>(kind)) {
    ++progress_;
    return rounds_.End(op);
  } else if (Is<ops::Flush>(kind)) {
    rounds_.Flush();
  } else {
    const bool by_worker = Is<ops::SetState, ops::Measure, ops::Step, ops::Idle, ops::Hear,
                              ops::Join, ops::Resume, ops::Leave>(kind);
    GW_RETURN_IF_ERROR(by_worker ? ExecuteWorkerOp(op) : ExecuteSchedulerOp(op));
    // With several worker groups, a worker that has left or joined changes the floor.
    if (!Is<ops::Step, ops::SetState>(kind)) ++progress_;
    // A Measure may be waiting for this worker.
    if (Is<ops::Step>(kind) && step_buffer_.MayHaveMeasureIn(op.step)) ++progress_;
    Advance(step_clock_.Due());
  }
  return {};
}

Status Partition::Update(const Op& op, const store::FoundRows& found) {
  GW_ASSIGN(store::Shard* const shard, shards_.Find(op));
  const store::Spec& spec = shard->spec();
  // A Tune or an Edit goes to every server group, and only the worker's own group has its steps.
  if (Is<ops::Tune, ops::Edit>(op.kind)) {
    const bool tune = Is<ops::Tune>(op.kind);
    const auto numbers = op.payload.as<double>();
    if (!spec.synchronous() || !CheckOpenStep(op).ok())
      return tune ? shards_.Tune(op.table, numbers) : step_buffer_.ApplyEdit(op, *shard);
    GW_RETURN_IF_ERROR(tune ? shard->settings().With(numbers).status()
                            : shards_.Decode(op, spec).status());
    step_buffer_.Stage(op);
    return {};
  }

  GW_ASSIGN(const Rows rows, shards_.Decode(op, spec));
  if (Is<ops::Erase>(op.kind)) {
    rounds_.Overwritten(*shard, rows.keys, true);
    shard->Erase(rows.keys);
    return {};
  }
  const uint64_t step = AgesByLead(spec) ? std::max(op.step, step_clock_.lead()) : op.step;
  if (Is<ops::Keep>(op.kind)) {
    IsAhead(op) ? step_buffer_.Stage(op) : shard->Keep(rows.keys, step);
    return {};
  }
  if (Is<ops::Set>(op.kind)) {
    rounds_.Overwritten(*shard, rows.keys, false);
    return shard->Set(rows.keys, rows.values, step);
  }
  if (spec.synchronous()) {
    GW_RETURN_IF_ERROR(CheckOpenStep(op));
    trained_ |= !Is<ops::Offer>(op.kind);
    step_buffer_.Stage(op);
    return {};
  }
  if (Is<ops::Offer>(op.kind))
    return {Code::kInvalidArgument, "only a synchronous table takes an offer"};
  // The worker has checked every other kind of push, before it sent any part of it.
  if (spec.dense()) GW_RETURN_IF_ERROR(CheckFinite(spec, rows.keys, rows.values));
  trained_ = updated_ = true;
  rounds_.Touch(*shard, rows.keys);
  rounds_.CountUpdate();
  return shard->Push(rows.keys, rows.values, step, found, rows.uses);
}

Status Partition::Create(const Op& op) {
  GW_ASSIGN(const auto spec, ParseSpec(op.payload.text(), layout_));
  if (op.drops < shards_.drops(spec.id))
    return {Code::kNotFound, "the table was dropped while it was being opened; open it again"};
  // Another worker's Drop has reached other partitions, and not yet this one.
  if (op.drops > shards_.drops(spec.id)) GW_RETURN_IF_ERROR(Drop(spec.id, op.drops));
  return shards_.Open(spec);
}

Status Partition::Drop(uint64_t table, uint32_t count) {
  if (layout_.server_groups > 1)
    return {Code::kFailedPrecondition, "to drop a table needs a single server group"};
  GW_RETURN_IF_ERROR(shards_.Drop(table, count));
  step_buffer_.Unstage([table](const Op& op) { return op.table == table; });
  // Replicas differ in the expired rows that they still hold, and a snapshot leaves those out.
  updated_ = updated_ && std::ranges::any_of(shards_.all(), [](const auto& entry) {
               return entry.second->rows() > 0 && entry.second->TakeSnapshot()->rows() > 0;
             });
  ++progress_;
  return {};
}

Status Partition::ExecuteWorkerOp(const Op& op) {
  const int rank = op.writer;
  if (rank < 0 || rank >= limits::kNodesPerRole)
    return {Code::kInvalidArgument, "only a worker has steps"};
  if (!Is<ops::Join, ops::Leave>(op.kind) && !step_clock_.Has(rank, op.generation))
    return {Code::kFailedPrecondition, "the worker is not in this partition's quorum"};
  if (const auto* step = std::get_if<ops::Step>(&op.kind)) {
    if (step_clock_.clock(rank).presence() == Presence::Idle) return CheckOpenStep(op);
    const uint64_t lead = step_clock_.lead();
    step_clock_.EndStep(rank, op.step, step->turns);
    if (step_clock_.lead() > lead) shards_.SetSteps(step_clock_.floor(), step_clock_.lead());
  } else if (const auto* set = std::get_if<ops::SetState>(&op.kind)) {
    GW_ASSIGN(const StateParts changes, UnpackState(op.payload.text()));
    // A save that holds the steps may have chosen an earlier step than the worker has reached.
    if (step_clock_.held_for() == 0) {
      states_.ForgetBefore(rank, shards_.synchronous()
                                     ? step_clock_.applied(step_clock_.GroupOf(rank))
                                     : step_clock_.clock(rank).step());
    }
    return states_.Set(rank, op.step + (set->from_next_step ? 1 : 0), changes);
  } else if (Is<ops::Measure>(op.kind)) {
    GW_RETURN_IF_ERROR(NormRequestIn(op));
    GW_RETURN_IF_ERROR(CheckOpenStep(op));
    step_buffer_.Stage(op);
  } else if (Is<ops::Idle>(op.kind)) {
    step_clock_.Idle(rank);
  } else if (const auto* hear = std::get_if<ops::Hear>(&op.kind)) {
    step_clock_.Hear(rank, hear->steps);
  } else if (Is<ops::Join>(op.kind)) {
    step_clock_.Join(rank, op.generation);
  } else if (Is<ops::Leave>(op.kind)) {
    step_clock_.Leave(rank, op.generation, 0);
    DiscardUnsealed(rank);
  } else {
    return Resume(op);
  }
  return {};
}

Status Partition::Resume(const Op& op) {
  GW_ASSIGN(const auto highest, wire::Unpack<fb::ClocksT>(op.payload.text()));
  const fb::RankClock own = ClockOf(highest, op.writer);
  step_clock_.Resume(own);
  DiscardUnsealed(op.writer);
  step_clock_.Skip(op.writer, own.step());
  // The program may have set a rate after its last step, and then does not set it again.
  for (const auto& staged : highest.tunings) {
    if (staged->step < own.sealed()) continue;
    step_buffer_.Stage({.kind = ops::Tune{},
                        .table = staged->table_id,
                        .step = std::max(staged->step, own.step()),
                        .writer = op.writer,
                        .payload = BytesOf(staged->numbers)});
  }
  return {};
}

Status Partition::ExecuteSchedulerOp(const Op& op) {
  if (const auto* hold = std::get_if<ops::Hold>(&op.kind)) {
    step_clock_.Hold(hold->save);
    capture_.reset();
    return {};
  }
  if (const auto* release = std::get_if<ops::Release>(&op.kind)) {
    if (step_clock_.held_for() <= release->save) step_clock_.Hold(0);
    if (capture_ && capture_->save <= release->save) capture_.reset();
    return {};
  }
  if (!Is<ops::Capture, ops::Survey, ops::Level>(op.kind))
    return {Code::kInvalidArgument, "a write is of an unknown kind"};
  GW_ASSIGN(const auto clocks, wire::Unpack<fb::ClocksT>(op.payload.text()));
  if (const auto* take = std::get_if<ops::Capture>(&op.kind))
    return TakeCapture(take->save, clocks);
  for (const fb::RankClock& clock : clocks.ranks) {
    if (Is<ops::Survey>(op.kind)) {
      step_clock_.Fence(clock.rank(), clock.generation());
    } else if (clock.presence() != Presence::Left) {
      step_clock_.Level(clock.rank(), clock.sealed());
    } else if (!step_clock_.HasLeft(clock.rank(), clock.generation())) {
      step_clock_.Leave(clock.rank(), clock.generation(), clock.sealed());
      DiscardUnsealed(clock.rank());
    }
  }
  return {};
}

Status Partition::TakeCapture(uint64_t save, const fb::ClocksT& clocks) {
  if (step_clock_.held_for() != save)
    return {Code::kCancelled, "the partitions took too long to agree on a step"};
  Advance(step_clock_.CatchUp(clocks));
  step_clock_.Hold(0);
  // Workers that wait in a save have pulled this step's values, so their edits disturb nobody.
  for (const fb::GroupClock& group : clocks.groups) {
    if (clocks.requested)
      step_buffer_.ApplyEdits(group.group(), step_clock_.applied(group.group()));
  }

  fb::CapturedT description;
  description.tables = shards_.Describe();
  // A restored job goes on with the settings that were made for the step after the saved ones.
  const uint64_t next_step = step_clock_.applied(step_clock_.GroupOf(0));
  for (auto image = description.tables.begin(); const auto& [id, shard] : shards_.all())
    (*image++)->tuning =
        step_buffer_.SettingsIn({.table = id, .step = next_step}, *shard).Numbers();
  description.clocks = std::make_unique<fb::ClocksT>(Clocks());
  for (const fb::RankClock& clock : description.clocks->ranks) {
    const StateParts parts = states_.At(clock.rank(), SavedSteps(clocks, layout_, clock.rank()));
    if (!parts.empty()) wire::Append(description.states, DescribeState(parts)).rank = clock.rank();
  }
  if (step_buffer_.failed_steps().empty()) description.clocks->ranks.clear();
  captured_tables_.clear();
  for (const auto& [id, shard] : shards_.all()) {
    const CapturedTable& table = captured_tables_.emplace_back(
        CapturedTable{shard->TakeSnapshot(), shard->ChangesSince(clocks.since)});
    description.whole_bytes += table.Bytes(/*incremental=*/false);
    description.incremental_bytes += table.Bytes(/*incremental=*/true);
  }
  // Periods outlast the snapshots. Allocated among those, they would keep all that memory in use.
  for (const auto& [id, shard] : shards_.all()) shard->BeginPeriod(save, clocks.kept_saves);
  capture_ = {save, wire::Pack(description)};
  return {};
}

Status Partition::Restore(const Op& op, uint64_t attempt) {
  // A restarted scheduler repeats a switch that may have reached only some partitions.
  const bool ends = Is<ops::Switch, ops::Overlay>(op.kind);
  if (ends && attempt == restored_ && restored_ != 0) return {};
  GW_RETURN_IF_ERROR(incoming_.EnterAttempt(attempt));
  if (!ends) return incoming_.Apply(op);

  if (Is<ops::Overlay>(op.kind)) {
    GW_RETURN_IF_ERROR(incoming_.Overlay(rounds_));
  } else {
    GW_ASSIGN(const auto clocks, wire::Unpack<fb::ClocksT>(op.payload.text()));
    GW_RETURN_IF_ERROR(incoming_.Switch(states_, rounds_));
    step_clock_.Rewind(clocks.ranks);
    step_buffer_.Clear();
    trained_ = updated_ = false;
  }
  step_clock_.Hold(0);  // A save that has chosen a step of the old model must begin again.
  restored_ = attempt;
  ++progress_;
  Advance(step_clock_.Due());
  return {};
}

void Partition::Advance(const std::map<int, uint64_t>& due) {
  for (const auto& [group, steps] : due) step_buffer_.Advance(group, steps);
  updated_ |= trained_ && !due.empty();
  progress_ += due.size();
}

void Partition::DiscardUnsealed(int rank) {
  const fb::RankClock clock = step_clock_.clock(rank);
  // A Keep stays, since it would have been applied already if the other workers had been faster.
  step_buffer_.Unstage([&](const Op& op) {
    return op.writer == rank && op.step >= clock.sealed() && WaitsForStepEnd(op.kind);
  });
  states_.ForgetAfter(rank, clock.step());
}

Result<Buffer> Partition::Answer(const Op& op, const Prepared& prepared) const {
  const ops::Kind& kind = op.kind;
  if (!IsWrite(kind)) {
    if (Is<ops::Unknown, ops::WriteCapture>(kind))
      return Status(Code::kInvalidArgument, "a read is of an unknown kind");
    GW_RETURN_IF_ERROR(writers_.CheckRead(op));
    return Read(op, prepared);
  }
  if (Is<ops::PushPull>(kind)) return Read(op, prepared);
  if (Is<ops::Step>(kind)) GW_RETURN_IF_ERROR(CheckHeard(op));
  if (Is<ops::Measure>(kind)) {
    GW_ASSIGN(const double share, step_buffer_.NormShare(op, progress_));
    return BytesOf(std::array{share});
  }
  if (Is<ops::Join>(kind)) return wire::Pack(Clocks(op.writer));
  if (Is<ops::Survey, ops::Level, ops::Hold>(kind)) return wire::Pack(Clocks());
  if (const auto* capture = std::get_if<ops::Capture>(&kind)) {
    if (capture_ && capture_->save == capture->save) return capture_->description;
    return Status(Code::kCancelled, "a partition moved during the save");
  }
  if (Is<ops::Merge>(kind)) return rounds_.Answer(op);
  if (Is<ops::Flush>(kind) && !rounds_.flushed())
    return Status(kWaiting, "the master server group");
  return Buffer();
}

Result<Buffer> Partition::Read(const Op& op, const Prepared& prepared) const {
  if (Is<ops::State>(op.kind))
    return PackState(states_.ForRestart(op.writer, op.writer == kReader ? UINT64_MAX : op.step));
  if (Is<ops::Describe>(op.kind)) {
    fb::CatalogT catalog;
    catalog.tables = op.table == 0 ? shards_.Describe() : shards_.Describe(op.table);
    catalog.drops = shards_.drops(op.table);
    return wire::Pack(catalog);
  }
  GW_ASSIGN(store::Shard* const shard, shards_.Find(op));
  if (Is<ops::Usage>(op.kind)) {
    if (shard->Tidy() && shard->HoldsExpired()) return Status(kWaiting, "idle rows to be erased");
    return BytesOf(std::array{shard->rows(), shard->bytes()});
  }
  if (Is<ops::Tuning>(op.kind)) return BytesOf(step_buffer_.SettingsIn(op, *shard).Numbers());
  GW_RETURN_IF_ERROR(CheckVisible(op, shard->spec()));
  if (Is<ops::Checksum>(op.kind)) return BytesOf(std::array{ChecksumOf(*shard)});
  if (const auto* scan = std::get_if<ops::Scan>(&op.kind)) {
    store::ScanPage page = shard->Scan(scan->cursor);
    return PackRows({op.table, {std::move(page.keys), std::move(page.values)}, page.next});
  }
  GW_ASSIGN(const Rows rows, shards_.Decode(op, shard->spec()));
  return shards_.Read(*shard, rows.keys, prepared);
}

Status Partition::CheckOpenStep(const Op& op) const {
  const fb::RankClock clock = step_clock_.clock(op.writer);
  if (clock.presence() == Presence::Idle) {
    return {Code::kFailedPrecondition,
            "this worker is aligning; if Align was interrupted, call it again"};
  }
  if (step_clock_.Has(op.writer, op.generation) && op.step >= clock.step()) return {};
  return Fail(Code::kFailedPrecondition, "step ", op.step, " is not open for this worker");
}

Status Partition::CheckVisible(const Op& read, const store::Spec& spec) const {
  if (const auto* stale = std::get_if<BoundedStaleness>(&spec.options.consistency)) {
    if (read.step <= stale->steps || step_clock_.floor() >= read.step - stale->steps) return {};
    return WaitingFor(step_clock_.Behind({}, read.step - stale->steps));
  }
  if (!spec.synchronous() || read.writer < 0) return {};
  const int group = step_clock_.GroupOf(read.writer);
  if (step_clock_.applied(group) < read.step)
    return WaitingFor(step_clock_.Behind(group, read.step));
  for (const fb::FailedStepT& failed : step_buffer_.failed_steps()) {
    if (failed.step + 1 == read.step && failed.table_id == spec.id && failed.group == group)
      return ReportOf(failed);
  }
  return {};
}

bool Partition::IsAhead(const Op& write) const {
  if (write.writer < 0 || !IsStageable(write.kind) || Is<ops::Tune>(write.kind) ||
      write.step <= step_clock_.applied(step_clock_.GroupOf(write.writer)))
    return false;
  const store::Shard* shard = shards_.Peek(write.table);
  return shard != nullptr && shard->spec().synchronous();
}

Status Partition::WaitBehind(const Op& write) const {
  const int group = step_clock_.GroupOf(write.writer);
  return WaitingFor(step_clock_.Behind(group, step_clock_.applied(group) + 1));
}

// Reports the latest failed step that the worker has not heard of. The step that this Step seals is
// left to the next one, since only the worker that sealed it last could hear of it here.
Status Partition::CheckHeard(const Op& step) const {
  if (step_buffer_.failed_steps().empty() || step.writer < 0) return {};
  const uint64_t heard = step_clock_.clock(step.writer).heard();
  const int group = step_clock_.GroupOf(step.writer);
  for (const fb::FailedStepT& failed : std::views::reverse(step_buffer_.failed_steps())) {
    if (failed.group == group && heard <= failed.step && failed.step < step.step)
      return ReportOf(failed);
  }
  return {};
}

fb::ClocksT Partition::Clocks(std::optional<int> tunings_of) const {
  fb::ClocksT clocks = step_clock_.Save();
  for (const fb::FailedStepT& failed : step_buffer_.failed_steps())
    wire::Append(clocks.failed_steps, failed);
  clocks.restored = restored_;
  clocks.synchronous = shards_.synchronous();
  clocks.trained = trained_;
  clocks.updated = updated_;
  for (const Op& op : step_buffer_.staged()) {
    if (!Is<ops::Tune>(op.kind) || op.writer != tunings_of) continue;
    const auto numbers = op.payload.as<double>();
    wire::Append(
        clocks.tunings,
        {.table_id = op.table, .step = op.step, .numbers = {numbers.begin(), numbers.end()}});
  }
  return clocks;
}

PartitionSnapshot Partition::TakeSnapshot() {
  fb::PartitionImageT image;
  shards_.Save(image);
  writers_.Save(image);
  incoming_.Save(image);
  image.clocks = std::make_unique<fb::ClocksT>(Clocks());
  image.rounds = std::make_unique<fb::RoundsImageT>(rounds_.Save());
  image.states = states_.Save();

  PartitionSnapshot snapshot{wire::Pack(image)};
  for (const Op& op : step_buffer_.staged()) snapshot.staged.push_back(op);
  for (const Shards* tables : {&shards(), &incoming_.shards()}) {
    for (const auto& [id, shard] : tables->all()) snapshot.AddTable(*shard);
  }
  return snapshot;
}

Status Partition::LoadImage(std::string_view bytes) {
  GW_ASSIGN(const auto image, wire::Unpack<fb::PartitionImageT>(bytes));
  if (!image.clocks || !image.rounds) return {Code::kInvalidArgument, "a snapshot is malformed"};
  GW_RETURN_IF_ERROR(shards_.Load(image));
  GW_RETURN_IF_ERROR(incoming_.Load(image));
  writers_.Load(image);
  step_clock_.Load(*image.clocks);
  for (const auto& failed : image.clocks->failed_steps) step_buffer_.LoadFailedStep(*failed);
  trained_ = image.clocks->trained;
  updated_ = image.clocks->updated;
  restored_ = image.clocks->restored;
  GW_RETURN_IF_ERROR(states_.Load(image.states));
  return rounds_.Load(*image.rounds);
}

Status Partition::LoadStaged(Op op) {
  if (!IsStageable(op.kind))
    return {Code::kInvalidArgument, "a snapshot stages a write that no step applies"};
  step_buffer_.Stage(std::move(op));
  return {};
}

Status Partition::LoadRows(std::string_view bytes) {
  GW_ASSIGN(const auto batches, UnpackRows(bytes));
  for (const auto& [table, rows, cursor, since, erased] : batches) {
    const Shards& tables = incoming_.shards().Peek(table) != nullptr ? incoming_.shards() : shards_;
    GW_ASSIGN(store::Shard* const shard, tables.Find(table));
    GW_RETURN_IF_ERROR(since == 0 ? shard->Load(rows)
                                  : shard->LoadChanges(since, rows.keys, erased));
  }
  return {};
}

}  // namespace gradwire::ps
