#include "store/sparse_snapshot.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "store/floats.h"
#include "store/half_rows.h"

namespace gradwire::store {
namespace {

using Entries = std::vector<IndexEntry>;

// All the rows of a store at one moment, or only some, in groups of a few hundred. Whatever takes a
// pass over the store is done once, on the thread that reads.
class Selection {
 public:
  // Rows that have a mark below `oldest` are left out. A null store counts as empty.
  Selection(RowStore* store, std::optional<RowSet> only, std::optional<Marks> oldest)
      : rows_(store != nullptr && store->size() > 0 ? store->Freeze() : nullptr),
        only_(std::move(only)),
        oldest_(oldest) {
    if (rows_ != nullptr) most_ = only_ ? only_->Count() : rows_->size();
  }

  const FrozenRows& rows() const { return *rows_; }
  uint64_t most() const { return most_; }
  size_t groups() const {
    return only_ || most_ == 0 ? (most_ + kGroupRows - 1) / kGroupRows : rows_->index().groups();
  }

  uint64_t size() const {
    if (!oldest_) return most_;
    if (!size_) {
      size_ = 0;
      for (size_t group = 0; group < groups(); ++group) *size_ += Group(group).size();
    }
    return *size_;
  }

  Entries Group(size_t group) const {
    return oldest_ ? Sift(Unsifted(group), *oldest_, /*expired=*/false) : Unsifted(group);
  }

  void AddExpired(std::vector<uint64_t>& keys) const {
    for (size_t group = 0; oldest_ && group < groups(); ++group) {
      for (const IndexEntry& entry : Sift(Unsifted(group), *oldest_, /*expired=*/true))
        keys.push_back(entry.key);
    }
  }

 private:
  static constexpr size_t kGroupRows = 512;

  Entries Unsifted(size_t group) const {
    if (!only_) return rows_->index().Group(group);
    // Only the index has the keys of all rows.
    if (chosen_.empty()) chosen_ = rows_->index().Select(*only_);
    const auto rest = std::span(chosen_).subspan(group * kGroupRows);
    const auto own = rest.first(std::min(rest.size(), kGroupRows));
    return {own.begin(), own.end()};
  }

  Entries Sift(const Entries& entries, const Marks& oldest, bool expired) const {
    Entries sifted;
    rows_->Visit(entries, rows_->layout().floats(), [&](size_t i, const float* row) {
      if (rows_->layout().HasExpired(row, oldest) == expired) sifted.push_back(entries[i]);
    });
    return sifted;
  }

  std::shared_ptr<const FrozenRows> rows_;
  std::optional<RowSet> only_;
  std::optional<Marks> oldest_;
  uint64_t most_ = 0;  // The size, with any expired rows.
  mutable std::optional<uint64_t> size_;
  mutable Entries chosen_;
};

class SparseSnapshot final : public Snapshot {
 public:
  SparseSnapshot(const ShardBase& shard, Retention& kept, const std::optional<Marks>& oldest,
                 std::optional<RowSet> only_rows, std::optional<RowSet> only_candidates)
      : Snapshot(shard.spec(), shard.settings(), shard.state_size()),
        whole_(!only_rows),
        rows_(&kept.rows(), std::move(only_rows), oldest),
        candidates_(kept.candidates(), std::move(only_candidates), oldest),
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
        1, limits::kChunkBytes / (sizeof(uint64_t) + sizeof(Marks) + (floats * sizeof(float))));
    Entries taken;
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
    std::vector<float> values(entries.size() * dim);
    rows_.rows().Visit(entries, 0, [&](size_t i, const float* row) {
      ReadValues(spec(), {&row, 1}, &values[i * dim]);
    });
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

std::optional<Marks> LeftOut(const Retention& kept, Extent extent) {
  return extent == Extent::kLive ? kept.Expired() : std::nullopt;
}

}  // namespace

std::unique_ptr<Snapshot> SnapshotOfAll(const ShardBase& shard, Retention& kept, Extent extent) {
  return std::make_unique<SparseSnapshot>(shard, kept, LeftOut(kept, extent), std::nullopt,
                                          std::nullopt);
}

std::unique_ptr<Snapshot> SnapshotOfSome(const ShardBase& shard, Retention& kept, Extent extent,
                                         RowSet only_rows, RowSet only_candidates) {
  return std::make_unique<SparseSnapshot>(shard, kept, LeftOut(kept, extent), std::move(only_rows),
                                          std::move(only_candidates));
}

}  // namespace gradwire::store
