#include "partition/snapshots.h"

#include <algorithm>

#include "base/limits.h"
#include "partition/rows_codec.h"

namespace gradwire::ps {

void PartitionSnapshot::AddTable(store::Shard& shard) {
  unsent_.push_back({.written = shard.TakeSnapshot()});
  for (store::Changes& period : shard.Periods()) unsent_.push_back(std::move(period));
}

Buffer PartitionSnapshot::NextRows() {
  while (!unsent_.empty()) {
    auto& [since, written, erased] = unsent_.front();
    TableRows batch{.table = written->spec().id, .since = since};
    const store::Column column = since == 0 ? store::Column::kAll : store::Column::kNone;
    if (auto rows = written->Read(cursor_, column)) {
      batch.rows = std::move(*rows);
      return PackRows(batch);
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
    if (batch.since != 0) return PackRows(batch);
  }
  return {};
}

uint64_t CapturedTable::Bytes(bool incremental) const {
  const bool partial = incremental && changes;
  const store::Snapshot& rows = partial ? *changes->written : *whole;
  const store::Spec& spec = rows.spec();
  constexpr uint64_t kStampedKeyBytes = 2 * sizeof(uint64_t);
  const uint64_t width = spec.dense() ? spec.dense_size / spec.chunks() : spec.options.dim;
  const uint64_t floats = width + (rows.state_size() * width / spec.options.dim);
  const uint64_t row_bytes =
      (floats * sizeof(float)) + (spec.evicts() ? kStampedKeyBytes : sizeof(uint64_t));
  return (rows.rows() * row_bytes) + (rows.candidates() * (kStampedKeyBytes + sizeof(uint32_t))) +
         (partial ? changes->erased.size() * sizeof(uint64_t) : 0);
}

}  // namespace gradwire::ps
