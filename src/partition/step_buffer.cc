#include "partition/step_buffer.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "partition/gradient_norm.h"
#include "store/gradient_sum.h"

namespace gradwire::ps {
namespace {

constexpr size_t kKeptFailures = 64;

using StagedOps = std::span<const Op>;  // What one worker has staged in one step, in order.

uint64_t StagedBytes(const Op& op) { return sizeof(Op) + op.payload.size(); }

// One entry for each rank that has staged something in the step, lowest rank first.
auto RanksIn(auto& staged, int group, uint64_t step) {
  return std::ranges::subrange(staged.lower_bound({group, step, 0}),
                               staged.upper_bound({group, step, INT_MAX}));
}

size_t CountMeasures(StagedOps staged) {
  return std::ranges::count_if(staged, Is<ops::Measure>, &Op::kind);
}

// The writes after the previous Measure, through Measure number `round`, which counts from 1.
// Empty if the worker has not measured that often.
StagedOps RoundOf(StagedOps staged, size_t round) {
  for (size_t begin = 0, i = 0; i < staged.size(); ++i) {
    if (!Is<ops::Measure>(staged[i].kind)) continue;
    if (--round == 0) return staged.subspan(begin, i + 1 - begin);
    begin = i + 1;
  }
  return {};
}

}  // namespace

void StepBuffer::Stage(Op op) {
  bytes_ += StagedBytes(op);
  if (Is<ops::Measure>(op.kind)) measured_step_ = std::max(measured_step_.value_or(0), op.step);
  const int rank = std::max(op.writer, 0);
  staged_[{clock_.GroupOf(rank), op.step, rank}].push_back(std::move(op));
}

void StepBuffer::Unstage(const std::function<bool(const Op&)>& chosen) {
  for (const Op& op : staged()) bytes_ -= chosen(op) ? StagedBytes(op) : 0;
  for (auto& [key, writes] : staged_) std::erase_if(writes, chosen);
  std::erase_if(staged_, [](const auto& entry) { return entry.second.empty(); });
}

void StepBuffer::Clear() {
  staged_.clear();
  bytes_ = 0;
  measured_step_.reset();
  failed_steps_.clear();
}

void StepBuffer::Advance(int group, uint64_t steps) {
  while (true) {
    const auto next = staged_.lower_bound({group, 0, 0});
    const bool due = next != staged_.end() && next->first < Key{group, steps, 0};
    const uint64_t step = due ? std::get<1>(next->first) : steps;
    clock_.SetApplied(group, step);
    shards_.SetSteps(clock_.floor(), clock_.lead());
    ApplyKeeps(group, step);
    if (!due) return;
    ApplyStep(group, step);
  }
}

void StepBuffer::ApplyKeeps(int group, uint64_t step) {
  for (auto& [key, writes] : RanksIn(staged_, group, step)) {
    for (const Op& op : writes) {
      if (!Is<ops::Keep>(op.kind)) continue;
      bytes_ -= StagedBytes(op);
      const auto shard = shards_.Find(op.table);
      if (!shard.ok()) continue;
      if (const auto rows = shards_.Decode(op, (*shard)->spec()); rows.ok())
        (*shard)->Keep(rows->keys, step);
    }
    std::erase_if(writes, [](const Op& op) { return Is<ops::Keep>(op.kind); });
  }
}

// The lowest rank comes last, so its edit wins.
void StepBuffer::ApplyEdits(int group, uint64_t step) {
  const auto ranks = RanksIn(staged_, group, step);
  for (auto entry = ranks.end(); entry != ranks.begin();) {
    std::vector<Op>& writes = (--entry)->second;
    for (const Op& op : writes) {
      if (!Is<ops::Edit>(op.kind)) continue;
      bytes_ -= StagedBytes(op);
      const auto shard = shards_.Find(op.table);
      NoteIfFailed(op.table, group, step, shard.ok() ? ApplyEdit(op, **shard) : shard.status());
    }
    std::erase_if(writes, [](const Op& op) { return Is<ops::Edit>(op.kind); });
  }
}

Status StepBuffer::ApplyEdit(const Op& edit, store::Shard& shard) {
  GW_ASSIGN(const Rows rows, shards_.Decode(edit, shard.spec()));
  std::vector<float> values(rows.values.size());
  shard.Pull(rows.keys, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isnan(rows.values[i])) values[i] = rows.values[i];
  }
  rounds_.Overwritten(shard, rows.keys, false);
  return shard.Set(rows.keys, values, edit.step);
}

void StepBuffer::ApplyStep(int group, uint64_t step) {
  ApplyEdits(group, step);
  std::map<uint64_t, store::GradientSum> sums;
  const auto ranks = RanksIn(staged_, group, step);
  for (const auto& [key, writes] : ranks) {
    for (const Op& op : writes) {
      bytes_ -= StagedBytes(op);
      const auto shard = shards_.Find(op.table);
      if (!shard.ok() || Is<ops::Offer, ops::Measure>(op.kind)) continue;
      if (Is<ops::Tune>(op.kind)) {
        NoteIfFailed(op.table, group, step, shards_.Tune(op.table, op.payload.as<double>()));
      } else if (const auto rows = shards_.Decode(op, (*shard)->spec()); rows.ok()) {
        rounds_.Touch(**shard, rows->keys);
        sums.try_emplace(op.table, (*shard)->spec())
            .first->second.Add(rows->keys, rows->values, rows->uses);
      }
    }
  }
  staged_.erase(ranks.begin(), ranks.end());

  for (auto& [id, sum] : sums) {
    store::Shard& shard = **shards_.Find(id);
    if (shard.spec().averages())
      sum.Divide(static_cast<float>(std::max(clock_.Contributors(group, step), 1)));
    NoteIfFailed(id, group, step, CatchOptimizerErrors([&] { return sum.ApplyTo(shard, step); }));
  }
  if (!sums.empty()) rounds_.CountUpdate();
}

void StepBuffer::NoteIfFailed(uint64_t table, int group, uint64_t step, const Status& result) {
  if (result.ok()) return;
  if (failed_steps_.size() >= kKeptFailures) failed_steps_.pop_front();
  failed_steps_.push_back(
      {.step = step,
       .table_id = table,
       .group = group,
       .code = static_cast<uint8_t>(result.code()),
       .message = StrCat("step ", step, " was not applied whole: ", result.message())});
  ++failures_;
}

store::OptimizerSettings StepBuffer::SettingsIn(const Op& read, const store::Shard& shard) const {
  store::OptimizerSettings settings = shard.settings();
  const int group = clock_.GroupOf(std::max(read.writer, 0));
  const auto last = staged_.upper_bound({group, read.step, INT_MAX});
  for (auto entry = staged_.lower_bound({group, 0, 0}); entry != last; ++entry) {
    for (const Op& op : entry->second) {
      // A restarted worker that scales the rate again must not start from its earlier result.
      const bool inherited = op.writer == read.writer && op.generation < read.generation;
      if (!Is<ops::Tune>(op.kind) || op.table != read.table || inherited) continue;
      if (const auto tuned = settings.With(op.payload.as<double>()); tuned.ok()) settings = *tuned;
    }
  }
  return settings;
}

Result<double> StepBuffer::NormShare(const Op& measure, uint64_t progress) const {
  const int group = clock_.GroupOf(std::max(measure.writer, 0));
  const auto staged_by = [&](int rank) {
    const auto found = staged_.find({group, measure.step, rank});
    return found == staged_.end() ? StagedOps() : found->second;
  };
  const StagedOps own = staged_by(measure.writer);
  const auto place = std::ranges::find(own, measure.sequence, &Op::sequence);
  if (place == own.end() || !Is<ops::Measure>(place->kind))
    return Status(Code::kCancelled, "the step ended before its norm was known");
  const size_t round = CountMeasures({own.begin(), place + 1});

  std::vector<NodeId> awaited = clock_.Behind(group, measure.step + 1);
  const int unsealed = static_cast<int>(awaited.size());
  std::erase_if(awaited, [&](NodeId id) { return CountMeasures(staged_by(id.rank)) >= round; });
  if (!awaited.empty()) return Status(kWaiting, Join(awaited));

  GW_ASSIGN(const NormRequest request, NormRequestIn(*place));
  const std::tuple question(progress, group, measure.step, round, request.order);
  if (!last_norm_ || last_norm_->first != question) {
    const int contributors = std::max(clock_.Contributors(group, measure.step) + unsealed, 1);
    last_norm_.emplace(question, SumNorm(group, measure.step, round, request.order, contributors));
  }
  return last_norm_->second;
}

// A worker that has measured in this round counts with its offers, and any other with its pushes.
double StepBuffer::SumNorm(int group, uint64_t step, size_t round, double order,
                           int contributors) const {
  NormSum norm(order);
  std::map<uint64_t, store::GradientSum> sums;
  for (const auto& [key, writes] : RanksIn(staged_, group, step)) {
    const StagedOps offers = RoundOf(writes, round);
    for (const Op& op : offers.empty() ? writes : offers) {
      const auto shard = shards_.Find(op.table);
      const bool counts = offers.empty() ? Is<ops::Push>(op.kind) : Is<ops::Offer>(op.kind);
      if (!counts || !shard.ok()) continue;
      if (const auto rows = shards_.Decode(op, (*shard)->spec()); rows.ok())
        sums.try_emplace(op.table, (*shard)->spec()).first->second.Add(rows->keys, rows->values);
    }
    if (offers.empty()) continue;
    // Every partition has the worker's extra element, and only one of them counts it.
    const Op& measure = offers.back();
    if (measure.partition != std::get<ops::Measure>(measure.kind).extra_partition) continue;
    if (const auto request = NormRequestIn(measure); request.ok()) norm.AddElement(request->extra);
  }
  for (auto& [id, sum] : sums) {
    if ((*shards_.Find(id))->spec().averages()) sum.Divide(static_cast<float>(contributors));
    for (const float element : sum.sums()) norm.AddElement(element);
  }
  return norm.share();
}

}  // namespace gradwire::ps
