#include "partition/snapshots.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {

void PartitionSnapshot::AddTable(store::Shard& shard) {
  unsent_.push_back({.written = shard.TakeSnapshot(store::Extent::kStored)});
  for (store::Changes& period : shard.Periods()) unsent_.push_back(std::move(period));
}

// Small tables share a payload, since each costs a round trip.
Buffer PartitionSnapshot::NextRows() {
  std::vector<TableRows> batches;
  for (size_t bytes = 0; bytes < limits::kChunkBytes / 4;) {
    std::optional<TableRows> batch = NextBatch();
    if (!batch) break;
    bytes += PackedSize(batches.emplace_back(std::move(*batch)));
  }
  return PackRows(batches);
}

std::optional<TableRows> PartitionSnapshot::NextBatch() {
  while (!unsent_.empty()) {
    auto& [since, written, erased] = unsent_.front();
    TableRows batch{.table = written->spec().id, .since = since};
    const store::Column column = since == 0 ? store::Column::kAll : store::Column::kNone;
    if (auto rows = written->Read(cursor_, column)) {
      batch.rows = std::move(*rows);
      return batch;
    }
    const auto last =
        std::span(erased).last(std::min(erased.size(), limits::kChunkBytes / sizeof(uint64_t)));
    batch.erased.assign(last.begin(), last.end());
    erased.resize(erased.size() - last.size());
    if (erased.empty()) {
      unsent_.pop_front();
      cursor_ = 0;
    }
    // A period is sent even if nothing changed in it, since the copy must know its save.
    if (batch.since != 0) return batch;
  }
  return std::nullopt;
}

uint64_t CapturedTable::Bytes(bool incremental) const {
  const bool partial = incremental && changes;
  const store::Snapshot& rows = partial ? *changes->written : *whole;
  const store::Spec& spec = rows.spec();
  const uint64_t width = spec.dense() ? spec.dense_size / spec.chunks() : spec.stored_floats();
  const uint64_t state =
      rows.state_size() * (spec.dense() ? width : spec.options.dim) / spec.options.dim;
  const uint64_t row_words = 1 + static_cast<int>(spec.evicts()) +
                             static_cast<int>(spec.expires_by_time()) +
                             static_cast<int>(spec.counts_uses());
  constexpr uint64_t kCandidateBytes = (2 * sizeof(uint64_t)) + sizeof(uint32_t);
  const auto counts = rows.EstimateCounts();
  return (counts.rows * (((width + state) * sizeof(float)) + (row_words * sizeof(uint64_t)))) +
         (counts.candidates * kCandidateBytes) +
         (partial ? changes->erased.size() * sizeof(uint64_t) : 0);
}

}  // namespace gradwire::ps
