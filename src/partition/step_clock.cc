#include "partition/step_clock.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {

StepClock::StepClock(const cluster::Layout& layout, int server_group)
    : layout_(layout), server_group_(server_group) {
  for (int rank = 0; rank < layout.workers; ++rank) {
    if (cluster::ServerGroupOfWorker(layout, rank) != server_group) continue;
    ranks_[rank].group = GroupOf(rank);
    applied_[GroupOf(rank)] = 0;
  }
}

bool StepClock::Has(int rank, uint32_t generation) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() && found->second.presence < Presence::Fenced &&
         found->second.generation <= generation;
}

bool StepClock::Excludes(int rank, uint32_t generation) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() && found->second.generation >= generation &&
         (found->second.presence >= Presence::Fenced || found->second.generation > generation);
}

bool StepClock::HasLeft(int rank, uint32_t generation) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() && found->second.generation >= generation &&
         (found->second.presence == Presence::Left || found->second.generation > generation);
}

fb::RankClock StepClock::clock(int rank) const {
  const auto found = ranks_.find(rank);
  const Rank own = found != ranks_.end() ? found->second : Rank();
  return {own.step, own.sealed, own.turns, own.heard, rank, own.generation, own.presence};
}

uint64_t StepClock::applied(int group) const {
  return applied_.contains(group) ? applied_.at(group) : 0;
}

uint64_t StepClock::floor() const {
  if (applied_.size() == 1) return applied_.begin()->second;
  uint64_t least = kNoStep;
  uint64_t most = 0;
  for (const auto& [id, rank] : ranks_) {
    if (rank.awaited()) least = std::min(least, applied(rank.group));
    most = std::max(most, applied(rank.group));
  }
  return std::min(least, most);
}

std::vector<NodeId> StepClock::Behind(std::optional<int> group, uint64_t steps) const {
  std::vector<NodeId> behind;
  for (const auto& [id, rank] : ranks_) {
    if (rank.awaited() && rank.step < steps && group.value_or(rank.group) == rank.group)
      behind.push_back({Role::kWorker, id});
  }
  return behind;
}

int StepClock::Contributors(int group, uint64_t step) const {
  const auto sealed = std::ranges::count_if(ranks_, [&](const auto& entry) {
    const Rank& rank = entry.second;
    return rank.group == group && (step < rank.sealed || rank.presence == Presence::Idle);
  });
  const auto absent = std::ranges::count_if(absences_, [&](const fb::Absence& absence) {
    return GroupOf(absence.rank()) == group && absence.from() <= step && step < absence.until();
  });
  return static_cast<int>(sealed - absent);
}

void StepClock::Seal(int rank, uint64_t steps) {
  Rank& sealer = ranks_.at(rank);
  if (steps < sealer.step) return;
  if (sealer.sealed < sealer.step) absences_.emplace_back(sealer.sealed, sealer.step, rank);
  sealer.step = sealer.sealed = steps;
  lead_ = std::max(lead_, steps);
}

void StepClock::EndStep(int rank, uint64_t step, uint64_t turns) {
  Rank& own = ranks_.at(rank);
  if (step >= own.step) Seal(rank, step + 1);
  own.turns = std::max(own.turns, turns);
}

void StepClock::Idle(int rank) {
  Rank& own = ranks_.at(rank);
  Seal(rank, std::max(own.step, applied(own.group)));
  own.presence = Presence::Idle;
}

void StepClock::Hear(int rank, uint64_t steps) {
  ranks_.at(rank).heard = std::max(ranks_.at(rank).heard, steps);
}

void StepClock::Join(int rank, uint32_t generation) {
  const bool newcomer = !ranks_.contains(rank) || ranks_.at(rank).presence == Presence::Left;
  Rank& joined = ranks_[rank];
  joined.group = GroupOf(rank);
  joined.generation = generation;
  joined.step = std::max(joined.step, applied_[joined.group]);
  if (newcomer) joined.heard = joined.step;
  if (joined.presence != Presence::Idle) joined.presence = Presence::Training;
}

void StepClock::Resume(const fb::RankClock& highest) {
  Rank& own = ranks_.at(highest.rank());
  if (highest.sealed() > own.sealed) Seal(highest.rank(), highest.sealed());
  own.turns = std::max(own.turns, highest.turns());
  own.heard = std::max(own.heard, highest.heard());
}

void StepClock::Skip(int rank, uint64_t step) {
  ranks_.at(rank).step = std::max(ranks_.at(rank).step, step);
}

StepClock::Rank* StepClock::Departing(int rank, uint32_t generation) {
  if (rank < 0 || rank >= limits::kNodesPerRole || HasLeft(rank, generation) ||
      cluster::ServerGroupOfWorker(layout_, rank) != server_group_) {
    return nullptr;
  }
  // A rank that never joined here counts as having left.
  const Rank unknown{.group = GroupOf(rank), .presence = Presence::Left};
  Rank& own = ranks_.try_emplace(rank, unknown).first->second;
  own.generation = generation;
  return &own;
}

void StepClock::Fence(int rank, uint32_t generation) {
  Rank* own = Departing(rank, generation);
  if (own != nullptr) own->presence = std::max(own->presence, Presence::Fenced);
}

void StepClock::Leave(int rank, uint32_t generation, uint64_t sealed) {
  Rank* own = Departing(rank, generation);
  if (own == nullptr) return;
  if (sealed > own->sealed) Seal(rank, sealed);
  own->presence = Presence::Left;
}

void StepClock::Level(int rank, uint64_t steps) {
  if (!Has(rank, std::numeric_limits<uint32_t>::max())) return;
  if (steps > ranks_.at(rank).step) Seal(rank, steps);
  ranks_.at(rank).presence = Presence::Training;
}

void StepClock::Rewind(const std::vector<fb::RankClock>& clocks) {
  const uint64_t lowest =
      clocks.empty() ? 0 : std::ranges::min(clocks, {}, &fb::RankClock::step).step();
  for (auto& [id, rank] : ranks_) {
    rank.step = rank.sealed = lowest;
    rank.heard = 0;
  }
  lead_ = lowest;
  absences_.clear();
  for (auto& [group, applied] : applied_) applied = lowest;
  for (const fb::RankClock& clock : clocks) Level(clock.rank(), clock.step());
}

std::map<int, uint64_t> StepClock::Due() const {
  std::map<int, uint64_t> due;
  if (held_for_ != 0) return due;
  for (const auto& [group, applied] : applied_) {
    uint64_t least = kNoStep;
    uint64_t most = applied;
    for (const auto& [id, rank] : ranks_) {
      if (rank.group != group) continue;
      if (rank.awaited()) least = std::min(least, rank.step);
      if (least <= applied) break;
      most = std::max(most, rank.step);
    }
    if (std::min(least, most) > applied) due[group] = std::min(least, most);
  }
  return due;
}

void StepClock::SetApplied(int group, uint64_t steps) {
  applied_[group] = steps;
  for (const auto& [id, rank] : ranks_) {
    if (rank.presence == Presence::Idle && rank.group == group) Seal(id, steps);
  }
  std::erase_if(absences_, [&](const fb::Absence& absence) {
    return absence.until() <= applied(GroupOf(absence.rank()));
  });
}

std::map<int, uint64_t> StepClock::CatchUp(const fb::ClocksT& clocks) {
  for (const fb::RankClock& clock : clocks.ranks) {
    const auto own = ranks_.find(clock.rank());
    if (own != ranks_.end() && own->second.presence != Presence::Left &&
        clock.sealed() > own->second.sealed) {
      Seal(clock.rank(), clock.sealed());
    }
  }
  std::map<int, uint64_t> due;
  for (const fb::GroupClock& clock : clocks.groups) {
    if (applied_.contains(clock.group()) && clock.applied() > applied(clock.group()))
      due[clock.group()] = clock.applied();
  }
  return due;
}

fb::ClocksT StepClock::Save() const {
  fb::ClocksT clocks;
  for (const auto& [id, rank] : ranks_) clocks.ranks.push_back(clock(id));
  for (const auto& [group, applied] : applied_) clocks.groups.emplace_back(applied, group);
  clocks.absences = absences_;
  clocks.held_for = held_for_;
  return clocks;
}

void StepClock::Load(const fb::ClocksT& clocks) {
  for (const fb::RankClock& clock : clocks.ranks) {
    if (clock.rank() < 0) continue;
    ranks_[clock.rank()] = {GroupOf(clock.rank()), clock.generation(), clock.step(),
                            clock.sealed(),        clock.turns(),      clock.heard(),
                            clock.presence()};
    lead_ = std::max(lead_, clock.sealed());
  }
  for (const fb::GroupClock& clock : clocks.groups) applied_[clock.group()] = clock.applied();
  for (const fb::Absence& absence : clocks.absences) {
    if (absence.rank() >= 0) absences_.push_back(absence);
  }
  held_for_ = clocks.held_for;
}

}  // namespace gradwire::ps
