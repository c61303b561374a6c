#include "store/capacity.h"

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "store/row_store.h"

namespace gradwire::store {
namespace {

// What a row is charged beyond its floats: for the index, for a key and a stamp, and for each other
// mark. The charges leave some room for the log of changes.
constexpr uint64_t kIndexBytes = 24;
constexpr uint64_t kEvictionBytes = 36;
constexpr uint64_t kMarkBytes = 10;
constexpr uint64_t kCandidateShare = 4;  // Candidates get a quarter of the cap.

RowLayout LayoutOf(const Spec& spec, size_t floats, bool capped_by_age, bool capped_by_use) {
  const MarkSet others =
      MarkSet().With(Mark::kTime, spec.expires_by_time()).With(Mark::kUse, capped_by_use);
  return RowLayout(floats, others.With(Mark::kStamp),
                   others.With(Mark::kStamp, capped_by_age || spec.options.evict_idle_steps > 0));
}

// Pages and the index grow in steps, which weighs more in a small shard than the charge allows for.
uint64_t RowsIn(uint64_t bytes, const RowLayout& layout) {
  const size_t marks = layout.kept().size();
  const uint64_t charge = (layout.floats() * sizeof(float)) + kIndexBytes +
                          (marks == 0 ? 0 : kEvictionBytes + ((marks - 1) * kMarkBytes));
  const auto counts = std::views::iota(
      uint32_t{1}, static_cast<uint32_t>(std::min(bytes / charge, limits::kShardRows) + 1));
  const auto fits = [&](uint64_t rows) {
    return RowStore::MostBytes(layout, rows) + (rows * 3 / 4) <= bytes;
  };
  return std::max<uint64_t>(std::ranges::partition_point(counts, fits) - counts.begin(), 1);
}

}  // namespace

RowLayout LayoutOfRows(const Spec& spec, size_t state) {
  const size_t floats = spec.stored_floats() + state;
  if (!spec.evicts()) return RowLayout(floats);
  return LayoutOf(spec, floats, spec.options.evict_at_cap && !spec.counts_uses(),
                  spec.counts_uses());
}

RowLayout LayoutOfCandidates(const Spec& spec) {
  return LayoutOf(spec, 1, spec.options.max_bytes > 0, false);
}

Capacity Capacity::Of(const Spec& spec, size_t state, uint32_t partitions) {
  if (spec.options.max_bytes == 0) return {limits::kShardRows, limits::kShardRows, UINT64_MAX};
  const uint64_t bytes = spec.options.max_bytes / std::max(partitions, 1U);
  const uint64_t for_candidates = spec.admits() ? bytes / kCandidateShare : 0;
  return {RowsIn(bytes - for_candidates, LayoutOfRows(spec, state)),
          RowsIn(for_candidates, LayoutOfCandidates(spec)), bytes};
}

}  // namespace gradwire::store
