// The part of a Partition that deals with steps: staging, applying, and what a read may see.
#include <algorithm>
#include <bit>
#include <ranges>

#include "base/limits.h"
#include "ps/clocks.h"
#include "ps/partition.h"
#include "table/gradient_sum.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// For all partitions together. The step that everybody waits for is staged whatever its size, so
// that workers that run ahead cannot starve it.
constexpr uint64_t kStagingBytes = 256 * limits::kMiB;

constexpr size_t kKeptFailures = 64;

uint64_t StagedBytes(const Op& op) { return sizeof(Op) + op.payload.size(); }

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
  if (op.kind != OpKind::Join && op.kind != OpKind::Leave && !quorum_.Has(rank, op.generation)) {
    return {Code::kFailedPrecondition, "the worker is not in this partition's quorum"};
  }
  switch (op.kind) {
    case OpKind::SetState:
      states_.Set(rank, op.step + op.argument, op.payload.text());
      // A save that holds the steps may have chosen an earlier one than the worker is in by now.
      if (quorum_.held_for() != 0) break;
      states_.ForgetBefore(rank, shards_.synchronous() ? quorum_.applied(quorum_.GroupOf(rank))
                                                       : quorum_.clock(rank).step());
      break;
    case OpKind::Step: {
      if (quorum_.clock(rank).presence() == Presence::Idle) return CheckOpenStep(op);
      const uint64_t lead = quorum_.lead();
      quorum_.EndStep(rank, op.step, op.argument);
      if (quorum_.lead() > lead) Expire();
      break;
    }
    case OpKind::Idle:
      quorum_.Idle(rank);
      break;
    case OpKind::Hear:
      quorum_.Hear(rank, op.argument);
      break;
    case OpKind::Join:
      quorum_.Join(rank, op.generation);
      break;
    case OpKind::Resume: {
      const auto highest = wire::Unpack<fb::ClocksT>(op.payload.text());
      GW_RETURN_IF_ERROR(highest);
      const fb::RankClock own = ClockOf(*highest, rank);
      quorum_.Resume(own);
      DiscardUnsealed(rank);
      quorum_.Skip(rank, own.step());
      // The program may have set a rate after its last step, and then does not set it again.
      for (const fb::StagedRate& staged : highest->rates) {
        if (staged.step() < own.sealed()) continue;
        Stage({.kind = OpKind::SetLearningRate,
               .table = staged.table_id(),
               .step = std::max(staged.step(), own.step()),
               .argument = std::bit_cast<uint64_t>(staged.rate()),
               .writer = rank});
      }
      break;
    }
    default:
      quorum_.Leave(rank, op.generation, 0);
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
          quorum_.Fence(clock.rank(), clock.generation());
        } else if (clock.presence() != Presence::Left) {
          quorum_.Level(clock.rank(), clock.sealed());
        } else if (!quorum_.HasLeft(clock.rank(), clock.generation())) {
          quorum_.Leave(clock.rank(), clock.generation(), clock.sealed());
          DiscardUnsealed(clock.rank());
        }
      }
      return {};
    }
    case OpKind::Hold:
      quorum_.Hold(op.argument);
      capture_.reset();
      return {};
    case OpKind::Capture:
      return TakeCapture(op);
    case OpKind::Release:
      if (quorum_.held_for() <= op.argument) quorum_.Hold(0);
      if (capture_ != nullptr && capture_->save <= op.argument) capture_.reset();
      return {};
    default:
      return {Code::kInvalidArgument, "a write is of an unknown kind"};
  }
}

Status Partition::CheckOpenStep(const Op& op) const {
  const fb::RankClock clock = quorum_.clock(op.writer);
  if (clock.presence() == Presence::Idle) {
    return {Code::kFailedPrecondition,
            "this worker is aligning; if Align was interrupted, call it again"};
  }
  if (quorum_.Has(op.writer, op.generation) && op.step >= clock.step()) return {};
  return Fail(Code::kFailedPrecondition, "step ", op.step, " is not open for this worker");
}

Status Partition::CheckVisible(const Op& read, const table::Spec& spec) const {
  if (const auto* stale = std::get_if<BoundedStaleness>(&spec.options.consistency)) {
    if (read.step <= stale->steps || quorum_.floor() >= read.step - stale->steps) return {};
    return WaitingFor(quorum_.Behind({}, read.step - stale->steps));
  }
  if (!spec.synchronous() || read.writer < 0) return {};
  const int group = quorum_.GroupOf(read.writer);
  if (quorum_.applied(group) < read.step) return WaitingFor(quorum_.Behind(group, read.step));
  for (const fb::FailedStepT& failed : failed_steps_) {
    if (failed.step + 1 == read.step && failed.table_id == spec.id && failed.group == group)
      return ReportOf(failed);
  }
  return {};
}

double Partition::LearningRateIn(const Op& read, const table::Shard& shard) const {
  double rate = shard.learning_rate();
  const int group = quorum_.GroupOf(std::max(read.writer, 0));
  for (auto next = staged_.lower_bound({group, 0, 0});
       next != staged_.end() && next->first <= StageKey{group, read.step, limits::kNodesPerRole};
       ++next) {
    for (const Op& op : next->second) {
      // A restarted worker that scales the rate again must not start from its earlier result.
      const bool inherited = op.writer == read.writer && op.generation < read.generation;
      if (op.kind == OpKind::SetLearningRate && op.table == read.table && !inherited)
        rate = std::bit_cast<double>(op.argument);
    }
  }
  return rate;
}

// The step that has just been sealed is left to the next call. Otherwise only the worker that came
// last would hear of it from this one.
Status Partition::CheckHeard(const Op& step) const {
  if (failed_steps_.empty() || step.writer < 0) return {};
  const uint64_t heard = quorum_.clock(step.writer).heard();
  for (const fb::FailedStepT& failed : std::views::reverse(failed_steps_)) {
    if (failed.group == quorum_.GroupOf(step.writer) && heard <= failed.step &&
        failed.step < step.step) {
      return ReportOf(failed);
    }
  }
  return {};
}

fb::ClocksT Partition::Clocks() const {
  fb::ClocksT clocks = quorum_.Save();
  for (const fb::FailedStepT& failed : failed_steps_)
    clocks.failed_steps.push_back(std::make_unique<fb::FailedStepT>(failed));
  clocks.restored = restored_;
  clocks.synchronous = shards_.synchronous();
  clocks.trained = trained_;
  return clocks;
}

fb::ClocksT Partition::ClocksWithRatesOf(int rank) const {
  fb::ClocksT clocks = Clocks();
  for (const Op& op : staged_ | std::views::values | std::views::join) {
    if (op.kind == OpKind::SetLearningRate && op.writer == rank)
      clocks.rates.emplace_back(op.table, op.step, std::bit_cast<double>(op.argument));
  }
  return clocks;
}

Status Partition::CheckStagingRoom(const Op& write) const {
  if (staged_bytes_ < kStagingBytes / layout_.partitions || write.writer < 0) return {};
  const int group = quorum_.GroupOf(write.writer);
  const auto shard = shards_.Find(write.table);
  const bool staged = write.kind == OpKind::Push && shard.ok() && (*shard)->spec().synchronous();
  if (!staged || write.step <= quorum_.applied(group)) return {};
  return WaitingFor(quorum_.Behind(group, quorum_.applied(group) + 1));
}

void Partition::Stage(Op op) {
  staged_bytes_ += StagedBytes(op);
  const int rank = std::max(op.writer, 0);
  staged_[{quorum_.GroupOf(rank), op.step, rank}].push_back(std::move(op));
}

void Partition::Advance(const std::map<int, uint64_t>& due) {
  for (const auto& [group, steps] : due) {
    while (true) {
      const auto next = staged_.lower_bound({group, 0, 0});
      if (next == staged_.end() || next->first >= StageKey{group, steps, 0}) break;
      const uint64_t step = std::get<1>(next->first);
      quorum_.SetApplied(group, step);
      Expire();
      ApplyStep(group, step);
    }
    quorum_.SetApplied(group, steps);
    Expire();
    ++progress_;
  }
}

// The order of staged_ is the order of the ranks, and each rank's pushes are in the order made.
void Partition::ApplyStep(int group, uint64_t step) {
  std::map<uint64_t, table::GradientSum> sums;
  const auto first = staged_.lower_bound({group, step, 0});
  const auto last = staged_.lower_bound({group, step + 1, 0});
  for (auto entry = first; entry != last; ++entry) {
    for (const Op& op : entry->second) {
      staged_bytes_ -= StagedBytes(op);
      const auto shard = shards_.Find(op.table);
      if (!shard.ok()) continue;
      if (op.kind == OpKind::SetLearningRate) {
        (*shard)->SetLearningRate(std::bit_cast<double>(op.argument));
      } else if (const auto rows = shards_.Decode(op, (*shard)->spec()); rows.ok()) {
        rounds_.Touch(**shard, rows->keys);
        sums.try_emplace(op.table, (*shard)->spec()).first->second.Add(rows->keys, rows->values);
      }
    }
  }
  staged_.erase(first, last);

  for (auto& [id, sum] : sums) {
    table::Shard& shard = **shards_.Find(id);
    if (shard.spec().averages()) {
      sum.Divide(static_cast<float>(std::max(quorum_.Contributors(group, step), 1)));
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
  const uint64_t floor = quorum_.floor();
  for (const auto& [id, shard] : shards_.all())
    shard->Expire(FollowsLead(shard->spec()) ? quorum_.lead() : floor);
}

void Partition::DiscardUnsealed(int rank) {
  const uint64_t sealed = quorum_.clock(rank).sealed();
  std::erase_if(staged_, [&](const auto& entry) {
    if (std::get<2>(entry.first) != rank || std::get<1>(entry.first) < sealed) return false;
    for (const Op& op : entry.second) staged_bytes_ -= StagedBytes(op);
    return true;
  });
  states_.ForgetAfter(rank, quorum_.clock(rank).step());
}

}  // namespace gradwire::ps
