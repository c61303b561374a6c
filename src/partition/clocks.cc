#include "partition/clocks.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

fb::RankClock Higher(const fb::RankClock& a, const fb::RankClock& b) {
  const bool idle = a.presence() == fb::Presence::Idle || b.presence() == fb::Presence::Idle;
  return {std::max(a.step(), b.step()),
          std::max(a.sealed(), b.sealed()),
          std::max(a.turns(), b.turns()),
          std::max(a.heard(), b.heard()),
          a.rank(),
          std::max(a.generation(), b.generation()),
          idle ? fb::Presence::Idle : std::max(a.presence(), b.presence())};
}

fb::GroupClock Higher(const fb::GroupClock& a, const fb::GroupClock& b) {
  return a.applied() < b.applied() ? b : a;
}

template <typename Clock>
void MergeById(const std::vector<Clock>& from, std::vector<Clock>& into, int (Clock::*id)() const) {
  for (const Clock& clock : from) {
    const auto place = std::ranges::lower_bound(into, (clock.*id)(), {}, id);
    if (place == into.end() || (*place.*id)() != (clock.*id)()) {
      into.insert(place, clock);
    } else {
      *place = Higher(*place, clock);
    }
  }
}

}  // namespace

void MergeClocks(const fb::ClocksT& clocks, fb::ClocksT& highest) {
  MergeById(clocks.ranks, highest.ranks, &fb::RankClock::rank);
  MergeById(clocks.groups, highest.groups, &fb::GroupClock::group);
  for (const auto& failed : clocks.failed_steps) {
    const bool known = std::ranges::any_of(highest.failed_steps, [&](const auto& other) {
      return other->step == failed->step && other->group == failed->group;
    });
    if (!known) wire::Append(highest.failed_steps, *failed);
  }
  // A worker's last Tune may have reached only some partitions. The longest list includes it.
  if (clocks.tunings.size() > highest.tunings.size()) {
    highest.tunings.clear();
    for (const auto& staged : clocks.tunings) wire::Append(highest.tunings, *staged);
  }
  highest.synchronous |= clocks.synchronous;
  highest.trained |= clocks.trained;
}

fb::RankClock ClockOf(const fb::ClocksT& clocks, int rank) {
  const auto found = std::ranges::lower_bound(clocks.ranks, rank, {}, &fb::RankClock::rank);
  if (found != clocks.ranks.end() && found->rank() == rank) return *found;
  return {0, 0, 0, 0, rank, 0, fb::Presence::Training};
}

fb::RankClock BesideOthers(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank) {
  const fb::RankClock own = ClockOf(clocks, rank);
  std::optional<uint64_t> slowest;
  for (const fb::RankClock& other : clocks.ranks) {
    if (other.rank() != rank && other.presence() == fb::Presence::Training &&
        cluster::WorkerGroup(layout, other.rank()) == cluster::WorkerGroup(layout, rank)) {
      slowest = std::min(slowest.value_or(other.step()), other.step());
    }
  }
  if (slowest.value_or(0) <= own.step()) return own;
  return {*slowest, own.sealed(), own.turns(), own.heard(), rank, own.generation(), own.presence()};
}

uint64_t AppliedBy(const fb::ClocksT& clocks, int group) {
  const auto found = std::ranges::lower_bound(clocks.groups, group, {}, &fb::GroupClock::group);
  return found != clocks.groups.end() && found->group() == group ? found->applied() : 0;
}

uint64_t SavedSteps(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank) {
  return clocks.synchronous ? AppliedBy(clocks, cluster::WorkerGroup(layout, rank))
                            : ClockOf(clocks, rank).step();
}

const fb::FailedStepT* UntoldStep(const fb::ClocksT& clocks, const cluster::View& view) {
  for (const auto& failed : clocks.failed_steps) {
    for (const fb::RankClock& clock : clocks.ranks) {
      const cluster::MemberRecord* member = view.Find({Role::kWorker, clock.rank()});
      if (member == nullptr || member->group != failed->group || cluster::Dropped(*member))
        continue;
      if (clock.heard() <= failed->step && failed->step < clock.sealed()) return failed.get();
    }
  }
  return nullptr;
}

Status CauseOf(const fb::FailedStepT& failed) {
  return wire::UnpackStatus(failed.code, failed.message);
}

}  // namespace gradwire::ps
