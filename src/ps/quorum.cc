#include "ps/quorum.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {

Quorum::Quorum(const cluster::Layout& layout, int server_group) : layout_(layout) {
  for (int rank = 0; rank < layout.workers; ++rank) {
    if (cluster::ServerGroupOfWorker(layout, rank) != server_group) continue;
    ranks_[rank].group = GroupOf(rank);
    applied_[GroupOf(rank)] = 0;
  }
}

bool Quorum::Has(int rank, uint32_t generation) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() && !found->second.left && found->second.generation <= generation;
}

bool Quorum::HasLeft(int rank, uint32_t generation) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() && found->second.generation >= generation &&
         (found->second.left || found->second.generation > generation);
}

uint64_t Quorum::step(int rank) const { return ranks_.contains(rank) ? ranks_.at(rank).step : 0; }

uint64_t Quorum::applied(int group) const {
  return applied_.contains(group) ? applied_.at(group) : 0;
}

uint64_t Quorum::floor() const {
  if (applied_.size() == 1) return applied_.begin()->second;
  uint64_t least = kNoStep;
  uint64_t most = 0;
  for (const auto& [id, rank] : ranks_) {
    if (!rank.left) least = std::min(least, applied(rank.group));
    most = std::max(most, applied(rank.group));
  }
  return std::min(least, most);
}

std::vector<NodeId> Quorum::Behind(std::optional<int> group, uint64_t steps) const {
  std::vector<NodeId> behind;
  for (const auto& [id, rank] : ranks_) {
    if (!rank.left && rank.step < steps && group.value_or(rank.group) == rank.group) {
      behind.push_back({Role::kWorker, id});
    }
  }
  return behind;
}

int Quorum::Contributors(int group, uint64_t step) const {
  return seals_.contains({group, step}) ? seals_.at({group, step}) : 0;
}

void Quorum::Seal(int rank, uint64_t step) {
  Rank& sealer = ranks_.at(rank);
  if (step < sealer.step) return;
  sealer.step = sealer.sealed = step + 1;
  ++seals_[{sealer.group, step}];
}

void Quorum::Join(int rank, uint32_t generation) {
  Rank& joined = ranks_[rank];
  joined.group = GroupOf(rank);
  joined.generation = generation;
  joined.step = std::max(joined.step, applied_[joined.group]);
  joined.left = false;
}

void Quorum::Resume(int rank, uint64_t sealed, uint64_t step) {
  if (sealed > 0) Seal(rank, sealed - 1);
  ranks_.at(rank).step = std::max(ranks_.at(rank).step, step);
}

void Quorum::Leave(int rank, uint32_t generation) {
  Rank& gone = ranks_.try_emplace(rank, Rank{.group = GroupOf(rank)}).first->second;
  gone.generation = generation;
  gone.left = true;
}

void Quorum::Rewind(uint64_t step) {
  for (auto& [id, rank] : ranks_) rank.step = rank.sealed = step;
  seals_.clear();
  for (auto& [group, applied] : applied_) applied = step;
}

std::map<int, uint64_t> Quorum::Due() const {
  std::map<int, uint64_t> due;
  if (held_for_ != 0) return due;
  for (const auto& [group, applied] : applied_) {
    uint64_t least = kNoStep;
    uint64_t most = applied;
    for (const auto& [id, rank] : ranks_) {
      if (rank.group != group) continue;
      if (!rank.left) least = std::min(least, rank.step);
      if (least <= applied) break;
      most = std::max(most, rank.step);
    }
    if (std::min(least, most) > applied) due[group] = std::min(least, most);
  }
  return due;
}

void Quorum::SetApplied(int group, uint64_t steps) {
  applied_[group] = steps;
  seals_.erase(seals_.lower_bound({group, 0}), seals_.lower_bound({group, steps}));
}

std::map<int, uint64_t> Quorum::CatchUp(const fb::ClocksT& clocks) {
  for (const fb::RankClock& clock : clocks.ranks) {
    if (Has(clock.rank(), std::numeric_limits<uint32_t>::max()) && clock.sealed() > 0)
      Seal(clock.rank(), clock.sealed() - 1);
  }
  std::map<int, uint64_t> due;
  for (const fb::GroupClock& clock : clocks.groups) {
    if (applied_.contains(clock.group()) && clock.applied() > applied(clock.group())) {
      due[clock.group()] = clock.applied();
    }
  }
  return due;
}

fb::ClocksT Quorum::Save() const {
  fb::ClocksT clocks;
  for (const auto& [id, rank] : ranks_) {
    clocks.ranks.emplace_back(rank.step, rank.sealed, id, rank.generation, rank.left);
  }
  for (const auto& [group, applied] : applied_) clocks.groups.emplace_back(applied, group);
  for (const auto& [key, workers] : seals_)
    clocks.seals.emplace_back(key.second, key.first, workers);
  clocks.held_for = held_for_;
  return clocks;
}

void Quorum::Load(const fb::ClocksT& clocks) {
  for (const fb::RankClock& clock : clocks.ranks) {
    if (clock.rank() < 0) continue;
    ranks_[clock.rank()] = {GroupOf(clock.rank()), clock.generation(), clock.step(), clock.sealed(),
                            clock.left()};
  }
  for (const fb::GroupClock& clock : clocks.groups) applied_[clock.group()] = clock.applied();
  for (const fb::SealCount& count : clocks.seals)
    seals_[{count.group(), count.step()}] = std::min(count.workers(), limits::kNodesPerRole);
  held_for_ = clocks.held_for;
}

void MergeClocks(const fb::ClocksT& clocks, fb::ClocksT& highest) {
  const auto merge = [](const auto& from, auto& into, auto id, auto steps) {
    for (const auto& clock : from) {
      const auto place = std::ranges::lower_bound(into, std::invoke(id, clock), {}, id);
      if (place == into.end() || std::invoke(id, *place) != std::invoke(id, clock)) {
        into.insert(place, clock);
      } else if (std::invoke(steps, *place) < std::invoke(steps, clock)) {
        *place = clock;
      }
    }
  };
  merge(clocks.ranks, highest.ranks, &fb::RankClock::rank, &fb::RankClock::sealed);
  merge(clocks.groups, highest.groups, &fb::GroupClock::group, &fb::GroupClock::applied);
}

}  // namespace gradwire::ps
