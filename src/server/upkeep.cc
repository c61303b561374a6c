#include "server/upkeep.h"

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
    place_.emplace();
    vacating_ = lane_.shards.pages->Shrink();
  }
  const Time began = lane_.Now();
  while (Step()) {
    if (lane_.Now() < began + kSlice) continue;
    return Schedule(began - lane_.last_request < kIdleAfter ? kPause : Duration::zero());
  }
  Schedule(RoundInterval(lane_.config) + (static_cast<int64_t>(shards_) * kRestForShard));
  EndRound();
}

bool Upkeep::Step() {
  if (!place_ || lane_.membership == nullptr || place_->partition >= lane_.view().placements.size())
    return false;
  Place& place = *place_;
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
  Count(*shard, copy.primary);
  const uint64_t id = shard->spec().id;
  place = id == UINT64_MAX ? Place{place.partition + 1} : Place{place.partition, id + 1};
  return true;
}

void Upkeep::Count(store::Shard& shard, bool primary) {
  const uint64_t bytes = shard.bytes();
  ++shards_;
  rows_ += shard.rows();
  bytes_ += bytes;
  TakeEvents(shard, primary);
  Tally& tally = tables_[shard.spec().id];
  if (!std::exchange(tally.seen, true)) tally.counters.name = shard.spec().name;
  if (!primary) return;
  tally.counters.rows += shard.rows();
  tally.counters.bytes += bytes;
}

void Upkeep::Settle(const Copy& copy) {
  for (const auto& [id, shard] : copy.state->shards().all()) TakeEvents(*shard, copy.primary);
}

void Upkeep::TakeEvents(store::Shard& shard, bool primary) {
  const store::RowEvents events = shard.TakeEvents();
  if (!primary || events == store::RowEvents()) return;
  TableCounters& counters = tables_[shard.spec().id].counters;
  counters.name = shard.spec().name;
  counters.admissions += events.admissions;
  counters.evictions += events.evictions;
  if (events.clipped) {
    lane_.log().Repeating(
        LogLevel::kWarning, "value_clipped",
        {{"table", shard.spec().name}, {"largest", StrCat(shard.spec().largest_value())}});
  }
}

void Upkeep::EndRound() {
  Stats& stats = lane_.endpoint.world().stats;
  stats.rows.Add(static_cast<int64_t>(rows_ - std::exchange(rows_counted_, rows_)));
  stats.table_bytes.Add(static_cast<int64_t>(bytes_ - std::exchange(bytes_counted_, bytes_)));
  std::vector<TableCounters> counted;
  for (auto entry = tables_.begin(); entry != tables_.end();) {
    auto& [counters, seen] = entry->second;
    if (!counters.name.empty()) counted.push_back(counters);
    counters.rows = counters.bytes = 0;
    entry = std::exchange(seen, false) ? std::next(entry) : tables_.erase(entry);
  }
  stats.tables.Set(index_, std::move(counted));
  shards_ = rows_ = bytes_ = 0;
  place_.reset();
}

}  // namespace gradwire::ps
