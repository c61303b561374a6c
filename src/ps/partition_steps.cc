// The part of a Partition that deals with steps: staging, applying, and what a read may see.
#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "ps/partition.h"
#include "table/gradient_sum.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// For all partitions together. The step that everybody waits for is staged whatever its size, so
// that workers that run ahead cannot starve it.
constexpr uint64_t kStagingBytes = 256 * limits::kMiB;

uint64_t StagedBytes(const Op& op) { return sizeof(Op) + op.payload.size(); }

Status WaitingFor(const std::vector<NodeId>& workers) {
  return {kWaiting, workers.empty() ? "a checkpoint" : Join(workers)};
}

}  // namespace

Status Partition::ExecuteStepOp(const Op& op) {
  const bool by_worker = op.kind >= OpKind::SetState && op.kind <= OpKind::Leave;
  if (by_worker && (op.writer < 0 || op.writer >= limits::kNodesPerRole)) {
    return {Code::kInvalidArgument, "only a worker has steps"};
  }
  if (by_worker && op.kind != OpKind::Join && op.kind != OpKind::Leave &&
      !quorum_.Has(op.writer, op.generation)) {
    return {Code::kFailedPrecondition, "the worker is not in this partition's quorum"};
  }
  switch (op.kind) {
    case OpKind::SetState: {
      std::map<uint64_t, Buffer>& states = states_[op.writer];
      states[op.step + op.argument] =
          Buffer::Copy(op.payload.text().substr(0, limits::kValueBytes));
      const auto unseen = states.upper_bound(CheckpointStep(op.writer));
      if (unseen != states.begin()) states.erase(states.begin(), std::prev(unseen));
      return {};
    }
    case OpKind::Step:
      quorum_.Seal(op.writer, op.step);
      break;
    case OpKind::Join:
      quorum_.Join(op.writer, op.generation);
      break;
    case OpKind::Resume:
      quorum_.Resume(op.writer, op.argument, op.step);
      DiscardFrom(op.writer, quorum_.step(op.writer));
      break;
    case OpKind::Leave:
      quorum_.Leave(op.writer, op.generation);
      DiscardFrom(op.writer, quorum_.step(op.writer));
      break;
    case OpKind::Hold:
      quorum_.Hold(op.argument);
      capture_.reset();
      break;
    case OpKind::Capture:
      GW_RETURN_IF_ERROR(TakeCapture(op));
      break;
    case OpKind::Release:
      if (quorum_.held_for() <= op.argument) quorum_.Hold(0);
      if (capture_ != nullptr && capture_->save <= op.argument) capture_.reset();
      break;
    case OpKind::Rewind:
      quorum_.Rewind(op.argument);
      staged_.clear();
      staged_bytes_ = 0;
      training_ = fb::Training::NotBegun;
      states_.clear();
      failed_steps_.clear();
      ++progress_;
      break;
    default:
      return {Code::kInvalidArgument, "a write is of an unknown kind"};
  }
  // With several groups, one that has left or joined changes the floor.
  if (op.kind != OpKind::Step) ++progress_;
  Advance(quorum_.Due());
  return {};
}

Status Partition::CheckOpenStep(const Op& op) const {
  if (quorum_.Has(op.writer, op.generation) && op.step >= quorum_.step(op.writer)) return {};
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
  const auto failed = failed_steps_.find({spec.id, group});
  const bool last_step_failed =
      failed != failed_steps_.end() && failed->second.first + 1 == read.step;
  return last_step_failed ? failed->second.second : Status();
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
    if (const Status applied = sum.ApplyTo(shard, step); !applied.ok()) {
      failed_steps_[{id, group}] = {step,
                                    applied.WithContext(StrCat("step ", step, " was not applied"))};
    }
  }
  if (!sums.empty()) rounds_.CountUpdate();
}

void Partition::Expire() {
  const uint64_t step = quorum_.floor();
  for (const auto& [id, shard] : shards_.all()) shard->Expire(step);
}

void Partition::DiscardFrom(int rank, uint64_t step) {
  std::erase_if(staged_, [&](const auto& entry) {
    if (std::get<2>(entry.first) != rank || std::get<1>(entry.first) < step) return false;
    for (const Op& op : entry.second) staged_bytes_ -= StagedBytes(op);
    return true;
  });
  if (const auto states = states_.find(rank); states != states_.end()) {
    states->second.erase(states->second.upper_bound(step), states->second.end());
  }
}

// How many of this worker's steps a checkpoint taken now would hold.
uint64_t Partition::CheckpointStep(int rank) const {
  const bool staging = std::ranges::any_of(
      shards_.all(), [](const auto& entry) { return entry.second->spec().synchronous(); });
  return staging ? quorum_.applied(quorum_.GroupOf(rank)) : quorum_.step(rank);
}

Status Partition::TakeCapture(const Op& op) {
  const auto clocks = wire::Unpack<fb::ClocksT>(op.payload.text());
  GW_RETURN_IF_ERROR(clocks);
  if (quorum_.held_for() != op.argument) {
    return {Code::kCancelled, "the partitions took too long to agree on a step"};
  }
  Advance(quorum_.CatchUp(*clocks));
  quorum_.Hold(0);

  fb::CapturedT description;
  description.tables = shards_.Describe();
  description.training = training_;
  for (const auto& [rank, states] : states_) {
    const auto unseen = states.upper_bound(CheckpointStep(rank));
    if (unseen == states.begin()) continue;
    auto& state = description.states.emplace_back(std::make_unique<fb::WorkerStateT>());
    state->rank = rank;
    state->state = wire::ToBytes(std::prev(unseen)->second.text());
  }
  Capture capture{op.argument, wire::Pack(description)};
  for (const auto& [id, shard] : shards_.all()) capture.tables.push_back(shard->TakeSnapshot());
  capture_ = std::make_shared<const Capture>(std::move(capture));
  return {};
}

}  // namespace gradwire::ps
