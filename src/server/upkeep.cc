#include "server/upkeep.h"

#include <ranges>
#include <utility>

#include "cluster/scheduler_client.h"
#include "store/page_pool.h"

namespace gradwire::ps {
namespace {

using std::chrono::microseconds;

// A request waits for one slice at most, and slices take at most a third of a lane that is not
// idle.
constexpr Duration kSlice = microseconds(500);
constexpr Duration kPause = 2 * kSlice;
constexpr Duration kIdleAfter = std::chrono::milliseconds(20);
// Rounds are this much further apart for each shard, so that idle tables cost the lane next to
// nothing.
constexpr Duration kRestForShard = microseconds(10);
// So many owners of pages take several megabytes.
constexpr uint64_t kOwnersWorthATrim = 4096;

Duration RoundInterval(const Config& config) {
  return cluster::HeartbeatInterval(config.heartbeat_timeout) / 2;
}

}  // namespace

Upkeep::Upkeep(LaneContext& lane, int index, std::function<Copy(uint32_t)> copy_of,
               std::function<void(const Task&)> guard)
    : lane_(lane), index_(index), copy_of_(std::move(copy_of)), guard_(std::move(guard)) {
  Schedule(RoundInterval(lane_.config));
}

void Upkeep::Schedule(Duration wait) {
  timer_.After(wait, [this] { guard_([this] { RunSlice(); }); });
}

void Upkeep::RunSlice() {
  if (!place_) {
    place_ = Place();
    vacating_ = lane_.shards.pages->Shrink();
  }
  const Time began = lane_.Now();
  for (Place& place = *place_; Step(place);) {
    if (lane_.Now() < began + kSlice) continue;
    return Schedule(began - lane_.last_request < kIdleAfter ? kPause : Duration::zero());
  }
  Schedule(RoundInterval(lane_.config) + (static_cast<int64_t>(shards_) * kRestForShard));
  EndRound();
}

bool Upkeep::Step(Place& place) {
  if (lane_.membership == nullptr || place.partition >= lane_.view().placements.size())
    return false;
  const Copy copy = copy_of_(place.partition);
  store::Shard* shard =
      copy.state == nullptr ? nullptr : copy.state->shards().FirstFrom(place.table);
  if (shard == nullptr) {
    place = {place.partition + 1};
    return true;
  }
  if (place.vacated == 0 && shard->Tidy()) return true;
  if (const auto next = vacating_ ? shard->Vacate(place.vacated) : std::nullopt) {
    place.vacated = *next;
    return true;
  }
  Count(*shard, place.partition, copy.primary);
  const uint64_t id = shard->spec().id;
  place = id == UINT64_MAX ? Place{place.partition + 1} : Place{place.partition, id + 1};
  return true;
}

void Upkeep::Count(store::Shard& shard, uint32_t partition, bool primary) {
  const uint64_t bytes = shard.bytes();
  ++shards_;
  rows_ += shard.rows();
  bytes_ += bytes;
  const store::Spec& spec = shard.spec();
  if (shard.TakeClipped() && primary) {
    lane_.log().Repeating(LogLevel::kWarning, "value_clipped",
                          {{"table", spec.name}, {"largest", StrCat(spec.largest_value())}});
  }
  TableTally& tally = tables_[spec.id];
  if (tally.counters.name.empty()) tally.counters.name = spec.name;
  // The partitions of further server groups are further copies.
  if (!primary || std::cmp_greater_equal(partition, lane_.view().layout.partitions)) return;
  const auto [admissions, evictions] = shard.events();
  tally += {{"", shard.rows(), bytes, admissions, evictions}, TableTally::Of(partition)};
}

void Upkeep::EndRound() {
  Stats& stats = lane_.endpoint.world().stats;
  stats.rows.Add(static_cast<int64_t>(rows_ - std::exchange(rows_counted_, rows_)));
  stats.table_bytes.Add(static_cast<int64_t>(bytes_ - std::exchange(bytes_counted_, bytes_)));
  const auto counted = tables_ | std::views::values;
  stats.tables.Set(index_, {counted.begin(), counted.end()});
  tables_.clear();
  shards_ = rows_ = bytes_ = 0;
  place_.reset();
  TrimHeap();
}

// Moves leave the heap with the buffers of their pieces and logs. So do saves and drops of
// thousands of tables, whose shards and snapshots outweigh their pages. The trim waits until that
// is over.
void Upkeep::TrimHeap() {
  const uint64_t gone = lane_.shards.pages->owners_gone();
  const bool moving = lane_.membership != nullptr && lane_.view().summary.scaling;
  moved_ |= moving;
  if (gone != std::exchange(gone_, gone) || moving) return;
  const bool many_gone = gone - std::exchange(gone_at_rest_, gone) >= kOwnersWorthATrim;
  if (!std::exchange(moved_, false) && !many_gone) return;
  const World& world = lane_.endpoint.world();
  world.in_parallel([&memory = world.memory] { memory.Trim(); });
}

}  // namespace gradwire::ps
