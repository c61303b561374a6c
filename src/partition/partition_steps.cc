// The part of a Partition that deals with steps: staging, applying, and what a read may see.
#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "partition/clocks.h"
#include "partition/gradient_norm.h"
#include "partition/partition.h"
#include "store/gradient_sum.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// For all partitions together. The step that everybody waits for is staged whatever its size, so
// that workers that run ahead cannot starve it.
constexpr uint64_t kStagingBytes = 256 * limits::kMiB;

constexpr size_t kKeptFailures = 64;

Status ReportOf(const fb::FailedStepT& failed) {
  return {kFailedStep, std::string(wire::Pack(failed).text())};
}

Status WaitingFor(const std::vector<NodeId>& workers) {
  return {kWaiting, workers.empty() ? "a checkpoint" : Join(workers)};
}

}  // namespace

Status Partition::ExecuteWorkerOp(const Op& op) {
  const int rank = op.writer;
  if (rank < 0 || rank >= limits::kNodesPerRole) {
    return {Code::kInvalidArgument, "only a worker has steps"};
  }
  if (op.kind != OpKind::Join && op.kind != OpKind::Leave &&
      !step_clock_.Has(rank, op.generation)) {
    return {Code::kFailedPrecondition, "the worker is not in this partition's quorum"};
  }
  switch (op.kind) {
    case OpKind::SetState: {
      const auto changes = UnpackState(op.payload.text());
      GW_RETURN_IF_ERROR(changes);
      // A save that holds the steps may have chosen an earlier one than the worker is in by now.
      if (step_clock_.held_for() == 0) {
        states_.ForgetBefore(rank, shards_.synchronous()
                                       ? step_clock_.applied(step_clock_.GroupOf(rank))
                                       : step_clock_.clock(rank).step());
      }
      return states_.Set(rank, op.step + op.argument, *changes);
    }
    case OpKind::Measure:
      GW_RETURN_IF_ERROR(NormRequestIn(op));
      GW_RETURN_IF_ERROR(CheckOpenStep(op));
      Stage(op);
      break;
    case OpKind::Step: {
      if (step_clock_.clock(rank).presence() == Presence::Idle) return CheckOpenStep(op);
      const uint64_t lead = step_clock_.lead();
      step_clock_.EndStep(rank, op.step, op.argument);
      if (step_clock_.lead() > lead) Expire();
      break;
    }
    case OpKind::Idle:
      step_clock_.Idle(rank);
      break;
    case OpKind::Hear:
      step_clock_.Hear(rank, op.argument);
      break;
    case OpKind::Join:
      step_clock_.Join(rank, op.generation);
      break;
    case OpKind::Resume: {
      const auto highest = wire::Unpack<fb::ClocksT>(op.payload.text());
      GW_RETURN_IF_ERROR(highest);
      const fb::RankClock own = ClockOf(*highest, rank);
      step_clock_.Resume(own);
      DiscardUnsealed(rank);
      step_clock_.Skip(rank, own.step());
      // The program may have set a rate after its last step, and then does not set it again.
      for (const auto& staged : highest->tunings) {
        if (staged->step < own.sealed()) continue;
        Stage({.kind = OpKind::Tune,
               .table = staged->table_id,
               .step = std::max(staged->step, own.step()),
               .writer = rank,
               .payload = Buffer::Copy(std::as_bytes(std::span(staged->numbers)))});
      }
      break;
    }
    default:
      step_clock_.Leave(rank, op.generation, 0);
      DiscardUnsealed(rank);
  }
  return {};
}

Status Partition::ExecuteSchedulerOp(const Op& op) {
  switch (op.kind) {
    case OpKind::Survey:
    case OpKind::Level: {
      const auto clocks = wire::Unpack<fb::ClocksT>(op.payload.text());
      GW_RETURN_IF_ERROR(clocks);
      for (const fb::RankClock& clock : clocks->ranks) {
        if (op.kind == OpKind::Survey) {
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
    case OpKind::Hold:
      step_clock_.Hold(op.argument);
      capture_.reset();
      return {};
    case OpKind::Capture:
      return TakeCapture(op);
    case OpKind::Release:
      if (step_clock_.held_for() <= op.argument) step_clock_.Hold(0);
      if (capture_ != nullptr && capture_->save <= op.argument) capture_.reset();
      return {};
    default:
      return {Code::kInvalidArgument, "a write is of an unknown kind"};
  }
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
  for (const fb::FailedStepT& failed : failed_steps_) {
    if (failed.step + 1 == read.step && failed.table_id == spec.id && failed.group == group)
      return ReportOf(failed);
  }
  return {};
}

store::OptimizerSettings Partition::SettingsIn(const Op& read, const store::Shard& shard) const {
  store::OptimizerSettings settings = shard.settings();
  const int group = step_clock_.GroupOf(std::max(read.writer, 0));
  for (auto next = staged_.lower_bound({group, 0, 0});
       next != staged_.end() && next->first <= StageKey{group, read.step, limits::kNodesPerRole};
       ++next) {
    for (const Op& op : next->second) {
      // A restarted worker that scales the rate again must not start from its earlier result.
      const bool inherited = op.writer == read.writer && op.generation < read.generation;
      if (op.kind != OpKind::Tune || op.table != read.table || inherited) continue;
      if (const auto tuned = settings.With(op.payload.as<double>()); tuned.ok()) settings = *tuned;
    }
  }
  return settings;
}

Result<Buffer> Partition::AnswerMeasure(const Op& measure) const {
  const int group = step_clock_.GroupOf(std::max(measure.writer, 0));
  const auto ops_of = [&](int rank) {
    const auto found = staged_.find({group, measure.step, rank});
    return found == staged_.end() ? StagedOps() : found->second;
  };
  const StagedOps own = ops_of(measure.writer);
  const auto place = std::ranges::find(own, measure.sequence, &Op::sequence);
  if (place == own.end() || place->kind != OpKind::Measure)
    return Status(Code::kCancelled, "the step ended before its norm was known");
  const size_t round = CountMeasures({own.begin(), place + 1});

  const std::vector<NodeId> unsealed = step_clock_.Behind(group, measure.step + 1);
  std::vector<NodeId> missing = unsealed;
  std::erase_if(missing,
                [&](NodeId worker) { return CountMeasures(ops_of(worker.rank)) >= round; });
  if (!missing.empty()) return WaitingFor(missing);

  const auto request = NormRequestIn(*place);
  GW_RETURN_IF_ERROR(request);
  const double order = request->order;
  const std::tuple question(progress_, group, measure.step, round, order);
  if (!last_norm_ || last_norm_->first != question) {
    std::vector<StagedOps> workers;
    const auto last = staged_.lower_bound({group, measure.step + 1, 0});
    for (auto entry = staged_.lower_bound({group, measure.step, 0}); entry != last; ++entry)
      workers.emplace_back(entry->second);
    const int contributors =
        step_clock_.Contributors(group, measure.step) + static_cast<int>(unsealed.size());
    last_norm_.emplace(question,
                       NormShare(shards_, workers, round, order, std::max(contributors, 1)));
  }
  return Buffer::Copy(std::as_bytes(std::span(&last_norm_->second, 1)));
}

// The step that has just been sealed is left to the next call. Otherwise only the worker that came
// last would hear of it from this one.
Status Partition::CheckHeard(const Op& step) const {
  if (failed_steps_.empty() || step.writer < 0) return {};
  const uint64_t heard = step_clock_.clock(step.writer).heard();
  for (const fb::FailedStepT& failed : std::views::reverse(failed_steps_)) {
    if (failed.group == step_clock_.GroupOf(step.writer) && heard <= failed.step &&
        failed.step < step.step) {
      return ReportOf(failed);
    }
  }
  return {};
}

fb::ClocksT Partition::Clocks() const {
  fb::ClocksT clocks = step_clock_.Save();
  for (const fb::FailedStepT& failed : failed_steps_)
    clocks.failed_steps.push_back(std::make_unique<fb::FailedStepT>(failed));
  clocks.restored = restored_;
  clocks.synchronous = shards_.synchronous();
  clocks.trained = trained_;
  return clocks;
}

fb::ClocksT Partition::ClocksWithTuningsOf(int rank) const {
  fb::ClocksT clocks = Clocks();
  for (const Op& op : staged_ | std::views::values | std::views::join) {
    if (op.kind != OpKind::Tune || op.writer != rank) continue;
    fb::StagedTuningT& staged = *clocks.tunings.emplace_back(std::make_unique<fb::StagedTuningT>());
    staged.table_id = op.table;
    staged.step = op.step;
    staged.numbers.assign(op.payload.as<double>().begin(), op.payload.as<double>().end());
  }
  return clocks;
}

Status Partition::CheckStagingRoom(const Op& write) const {
  if (staged_bytes_ < kStagingBytes / layout_.partitions || write.writer < 0) return {};
  const int group = step_clock_.GroupOf(write.writer);
  const auto shard = shards_.Find(write.table);
  const bool staged = IsStageable(write.kind) && write.kind != OpKind::Tune && shard.ok() &&
                      (*shard)->spec().synchronous();
  if (!staged || write.step <= step_clock_.applied(group)) return {};
  return WaitingFor(step_clock_.Behind(group, step_clock_.applied(group) + 1));
}

void Partition::Stage(Op op) {
  staged_bytes_ += StagedBytes(op);
  if (op.kind == OpKind::Measure) measured_step_ = std::max(measured_step_.value_or(0), op.step);
  const int rank = std::max(op.writer, 0);
  staged_[{step_clock_.GroupOf(rank), op.step, rank}].push_back(std::move(op));
}

void Partition::Advance(const std::map<int, uint64_t>& due) {
  for (const auto& [group, steps] : due) {
    while (true) {
      const auto next = staged_.lower_bound({group, 0, 0});
      if (next == staged_.end() || next->first >= StageKey{group, steps, 0}) break;
      const uint64_t step = std::get<1>(next->first);
      step_clock_.SetApplied(group, step);
      Expire();
      ApplyStep(group, step);
    }
    step_clock_.SetApplied(group, steps);
    Expire();
    ++progress_;
  }
}

// The lowest rank comes last, and so wins.
void Partition::ApplyEdits(int group, uint64_t step) {
  const std::ranges::subrange ranks(staged_.lower_bound({group, step, 0}),
                                    staged_.lower_bound({group, step + 1, 0}));
  for (auto entry = ranks.end(); entry != ranks.begin();) {
    std::vector<Op>& ops = (--entry)->second;
    for (const Op& op : ops) {
      if (op.kind != OpKind::Edit) continue;
      const auto shard = shards_.Find(op.table);
      const Status edited = shard.ok() ? Edit(op, **shard) : shard.status();
      if (!edited.ok()) NoteFailure(op.table, group, step, edited);
    }
    Unstage(ops, [](const Op& op) { return op.kind == OpKind::Edit; });
  }
}

// The order of staged_ is the order of the ranks, and each rank's pushes are in the order made.
void Partition::ApplyStep(int group, uint64_t step) {
  ApplyEdits(group, step);
  std::map<uint64_t, store::GradientSum> sums;
  const auto first = staged_.lower_bound({group, step, 0});
  const auto last = staged_.lower_bound({group, step + 1, 0});
  for (auto entry = first; entry != last; ++entry) {
    for (const Op& op : entry->second) {
      staged_bytes_ -= StagedBytes(op);
      const auto shard = shards_.Find(op.table);
      if (!shard.ok() || op.kind == OpKind::Offer || op.kind == OpKind::Measure) continue;
      if (op.kind == OpKind::Tune) {
        const Status tuned = shards_.Tune(op.table, op.payload.as<double>());
        if (!tuned.ok()) NoteFailure(op.table, group, step, tuned);
      } else if (const auto rows = shards_.Decode(op, (*shard)->spec()); rows.ok()) {
        rounds_.Touch(**shard, rows->keys);
        sums.try_emplace(op.table, (*shard)->spec()).first->second.Add(rows->keys, rows->values);
      }
    }
  }
  staged_.erase(first, last);

  for (auto& [id, sum] : sums) {
    store::Shard& shard = **shards_.Find(id);
    if (shard.spec().averages()) {
      sum.Divide(static_cast<float>(std::max(step_clock_.Contributors(group, step), 1)));
    }
    const Status applied = CatchingRules([&] { return sum.ApplyTo(shard, step); });
    if (!applied.ok()) NoteFailure(id, group, step, applied);
  }
  if (!sums.empty()) rounds_.CountUpdate();
}

void Partition::NoteFailure(uint64_t table, int group, uint64_t step, const Status& cause) {
  if (failed_steps_.size() >= kKeptFailures) failed_steps_.pop_front();
  fb::FailedStepT& failed = failed_steps_.emplace_back();
  failed.step = step;
  failed.table_id = table;
  failed.group = group;
  failed.code = static_cast<uint8_t>(cause.code());
  failed.message = StrCat("step ", step, " was not applied whole: ", cause.message());
  ++failures_;
}

void Partition::Expire() {
  const uint64_t floor = step_clock_.floor();
  for (const auto& [id, shard] : shards_.all())
    shard->Expire(FollowsLead(shard->spec()) ? step_clock_.lead() : floor);
}

void Partition::DiscardUnsealed(int rank) {
  const uint64_t sealed = step_clock_.clock(rank).sealed();
  std::erase_if(staged_, [&](const auto& entry) {
    if (std::get<2>(entry.first) != rank || std::get<1>(entry.first) < sealed) return false;
    for (const Op& op : entry.second) staged_bytes_ -= StagedBytes(op);
    return true;
  });
  states_.ForgetAfter(rank, step_clock_.clock(rank).step());
}

}  // namespace gradwire::ps
