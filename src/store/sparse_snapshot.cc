#include "store/sparse_snapshot.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "store/floats.h"
#include "store/selection.h"

namespace gradwire::store {
namespace {

// A batch of this size stays in the cache until it has been written or sent.
constexpr size_t kBatchBytes = 256 * limits::kKiB;

using Entries = Selection::Entries;

std::optional<Marks> LeftOut(const Retention& kept, Extent extent) {
  return extent == Extent::kLive ? kept.Expired() : std::nullopt;
}

class SparseSnapshot final : public Snapshot {
 public:
  SparseSnapshot(const ShardBase& shard, Retention& kept, Extent extent,
                 std::optional<RowSet> only_rows, std::optional<RowSet> only_candidates)
      : Snapshot(shard.SharedSpec(), shard.SharedSettings(), shard.state_size()),
        whole_(!only_rows),
        rows_(&kept.rows(), std::move(only_rows), LeftOut(kept, extent), extent == Extent::kLive),
        candidates_(kept.candidates(), std::move(only_candidates), LeftOut(kept, extent),
                    extent == Extent::kLive),
        clocks_(kept.clocks()),
        time_(kept.time()) {}

  uint64_t rows() const override { return rows_.size(); }
  uint64_t candidates() const override { return candidates_.size(); }
  Counts EstimateCounts() const override { return {rows_.most(), candidates_.most()}; }
  SavedClocks clocks() const override { return {time_, clocks_.use}; }

  std::vector<uint64_t> ExpiredKeys() const override {
    std::vector<uint64_t> keys;
    rows_.AddExpired(keys);
    candidates_.AddExpired(keys);
    return keys;
  }

  std::optional<RowBatch> Read(uint64_t& cursor, Column column) const override {
    if (const Entries entries = Take(rows_, 0, cursor); !entries.empty()) {
      RowBatch batch = KeysAndMarks(rows_.rows(), entries, column);
      if (Wants(column, Column::kValues)) batch.values = Values(entries);
      if (Wants(column, Column::kState)) batch.state = State(entries);
      return batch;
    }
    const Entries entries = Take(candidates_, rows_.groups(), cursor);
    if (entries.empty()) {
      if (column != Column::kAll || !whole_ || clocks_ == ShardClocks() || cursor == kEnd)
        return std::nullopt;
      cursor = kEnd;
      return RowBatch{.clocks = clocks_};
    }
    RowBatch batch = KeysAndMarks(candidates_.rows(), entries, column);
    candidates_.rows().Visit(entries, 0, [&](size_t /*i*/, const float* candidate) {
      batch.sightings.push_back(SightingsIn(candidate));
    });
    return batch;
  }

 private:
  static constexpr uint64_t kEnd = UINT64_MAX;  // The cursor after the batch that has no keys.

  // Returns the entries of the next batch, and advances `cursor`. A cursor has a group's number in
  // its high half and an offset in its low half. The groups of `store` start at `first_group`.
  Entries Take(const Selection& store, uint64_t first_group, uint64_t& cursor) const {
    const size_t floats = spec().options.dim + state_size();
    const size_t most = std::max<size_t>(
        1, kBatchBytes / (sizeof(uint64_t) + sizeof(Marks) + (floats * sizeof(float))));
    Entries taken;
    taken.reserve(std::min<uint64_t>(most, store.most()));
    while (taken.size() < most && (cursor >> 32) < first_group + store.groups()) {
      const Entries group = store.Group((cursor >> 32) - first_group);
      const auto rest = std::span(group).subspan(cursor & UINT32_MAX);
      const auto part = rest.first(std::min(rest.size(), most - taken.size()));
      taken.insert(taken.end(), part.begin(), part.end());
      cursor = part.size() < rest.size() ? cursor + part.size() : (cursor | UINT32_MAX) + 1;
    }
    return taken;
  }

  RowBatch KeysAndMarks(const FrozenRows& store, const Entries& entries, Column column) const {
    RowBatch batch{.clocks = clocks_};
    batch.keys.resize(entries.size());
    std::ranges::transform(entries, batch.keys.begin(), &IndexEntry::key);
    const RowLayout& layout = store.layout();
    if (layout.kept().empty() || !Wants(column, Column::kMarks)) return batch;
    store.Visit(entries, layout.floats(), [&](size_t /*i*/, const float* row) {
      batch.stamps.push_back(layout.MarkIn(row, Mark::kStamp));
      if (layout.kept().Has(Mark::kTime))
        batch.ages.push_back(TimeMark(time_) - layout.MarkIn(row, Mark::kTime));
      if (layout.kept().Has(Mark::kUse)) batch.uses.push_back(layout.MarkIn(row, Mark::kUse));
    });
    return batch;
  }

  std::vector<float> Values(const Entries& entries) const {
    const size_t dim = spec().options.dim;
    if (!spec().keeps_halves()) return Gather(entries, 0, dim);
    const size_t bytes = dim * BytesPerValue(spec().options.storage);
    const Buffer halves = Buffer::Allocate(entries.size() * bytes);
    rows_.rows().Visit(entries, 0, [&](size_t i, const float* row) {
      std::memcpy(halves.data() + (i * bytes), row, bytes);
    });
    std::vector<float> values(entries.size() * dim);
    Decode(spec().options.storage, halves.bytes(), values);
    return values;
  }

  std::vector<float> State(const Entries& entries) const {
    return Gather(entries, spec().stored_floats(), state_size());
  }

  std::vector<float> Gather(const Entries& entries, size_t offset, size_t width) const {
    if (width == 0) return {};
    std::vector<float> floats(entries.size() * width);
    rows_.rows().Visit(entries, offset, [&](size_t i, const float* row) {
      CopyRow(row + offset, width, &floats[i * width]);
    });
    return floats;
  }

  bool whole_;
  Selection rows_;
  Selection candidates_;
  ShardClocks clocks_;
  uint64_t time_;
};

}  // namespace

std::unique_ptr<Snapshot> SnapshotOfAll(const ShardBase& shard, Retention& kept, Extent extent) {
  return std::make_unique<SparseSnapshot>(shard, kept, extent, std::nullopt, std::nullopt);
}

std::unique_ptr<Snapshot> SnapshotOfSome(const ShardBase& shard, Retention& kept, Extent extent,
                                         RowSet only_rows, RowSet only_candidates) {
  return std::make_unique<SparseSnapshot>(shard, kept, extent, std::move(only_rows),
                                          std::move(only_candidates));
}

}  // namespace gradwire::store
