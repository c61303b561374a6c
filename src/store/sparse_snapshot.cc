#include "store/sparse_snapshot.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "store/candidates.h"

namespace gradwire::store {
namespace {

// All the rows of a store at one moment, or only some, in groups of a few hundred.
class Selection {
 public:
  Selection(RowStore& store, std::optional<RowSet> only)
      : store_(store.Freeze()),
        only_(std::move(only)),
        size_(only_ ? only_->Count() : store_.size) {}

  const RowLayout& layout() const { return store_.layout; }
  const float* Read(uint32_t row) const { return store_.Read(row); }
  uint64_t size() const { return size_; }
  size_t groups() const {
    return only_ ? (size_ + kGroupRows - 1) / kGroupRows : store_.index.groups();
  }

  std::vector<IndexEntry> Group(size_t group) const {
    if (!only_) return store_.index.Group(group);
    // Only the index has the rows' keys. It is searched once, on the thread that reads.
    if (chosen_.empty()) chosen_ = store_.index.Select(*only_);
    const auto rest = std::span(chosen_).subspan(group * kGroupRows);
    const auto own = rest.first(std::min(rest.size(), kGroupRows));
    return {own.begin(), own.end()};
  }

 private:
  static constexpr size_t kGroupRows = 512;

  RowStore::Frozen store_;
  std::optional<RowSet> only_;
  uint64_t size_;
  mutable std::vector<IndexEntry> chosen_;
};

class SparseSnapshot final : public Snapshot {
 public:
  SparseSnapshot(const ShardBase& shard, RowStore& rows, std::optional<RowSet> only_rows,
                 RowStore& candidates, std::optional<RowSet> only_candidates, uint64_t latest_stamp)
      : Snapshot(shard.spec(), shard.settings(), shard.state_size()),
        rows_(rows, std::move(only_rows)),
        candidates_(candidates, std::move(only_candidates)),
        latest_stamp_(latest_stamp) {}

  uint64_t rows() const override { return rows_.size(); }
  uint64_t candidates() const override { return candidates_.size(); }

  std::optional<RowBatch> Read(uint64_t& cursor, Column column) const override {
    if (const auto entries = Take(rows_, 0, cursor); !entries.empty()) {
      RowBatch batch = KeysAndStamps(rows_, entries, column);
      const size_t dim = spec().options.dim;
      if (Wants(column, Column::kValues)) batch.values = Gather(entries, 0, dim);
      if (Wants(column, Column::kState)) batch.state = Gather(entries, dim, state_size());
      return batch;
    }
    const auto entries = Take(candidates_, rows_.groups(), cursor);
    if (entries.empty()) {
      if (column != Column::kAll || latest_stamp_ == 0 || cursor == kEnd) return std::nullopt;
      cursor = kEnd;
      return RowBatch{.stamps = {latest_stamp_}};
    }
    RowBatch batch = KeysAndStamps(candidates_, entries, column);
    for (const IndexEntry& entry : entries) {
      batch.sightings.push_back(Candidates::SightingsIn(candidates_.Read(entry.row)));
    }
    return batch;
  }

 private:
  static constexpr uint64_t kEnd = UINT64_MAX;  // The cursor after the batch that has no keys.

  // Returns the entries of the next batch, and advances `cursor`. A cursor has a group's number in
  // its high half and an offset in its low half. The groups of `store` start at `first_group`.
  static std::vector<IndexEntry> Take(const Selection& store, uint64_t first_group,
                                      uint64_t& cursor) {
    const size_t most =
        std::max<size_t>(1, limits::kChunkBytes / (sizeof(uint64_t) + store.layout().row_bytes()));
    std::vector<IndexEntry> taken;
    while (taken.size() < most && (cursor >> 32) < first_group + store.groups()) {
      const std::vector<IndexEntry> group = store.Group((cursor >> 32) - first_group);
      const auto rest = std::span(group).subspan(cursor & UINT32_MAX);
      const auto part = rest.first(std::min(rest.size(), most - taken.size()));
      taken.insert(taken.end(), part.begin(), part.end());
      cursor = part.size() < rest.size() ? cursor + part.size() : (cursor | UINT32_MAX) + 1;
    }
    return taken;
  }

  static RowBatch KeysAndStamps(const Selection& store, std::span<const IndexEntry> entries,
                                Column column) {
    const bool stamps = store.layout().keeps_stamps() && Wants(column, Column::kStamps);
    RowBatch batch;
    batch.keys.reserve(entries.size());
    for (const IndexEntry& entry : entries) {
      batch.keys.push_back(entry.key);
      if (stamps) batch.stamps.push_back(store.layout().StampIn(store.Read(entry.row)));
    }
    return batch;
  }

  std::vector<float> Gather(std::span<const IndexEntry> entries, size_t offset,
                            size_t width) const {
    constexpr size_t kAhead = 16;
    if (width == 0) return {};
    std::vector<float> floats(entries.size() * width);
    for (size_t i = 0; i < entries.size(); ++i) {
      if (i + kAhead < entries.size())
        __builtin_prefetch(rows_.Read(entries[i + kAhead].row) + offset);
      std::copy_n(rows_.Read(entries[i].row) + offset, width, &floats[i * width]);
    }
    return floats;
  }

  Selection rows_;
  Selection candidates_;
  uint64_t latest_stamp_;
};

}  // namespace

std::unique_ptr<Snapshot> SnapshotOfAll(const ShardBase& shard, RowStore& rows,
                                        RowStore& candidates, uint64_t latest_stamp) {
  return std::make_unique<SparseSnapshot>(shard, rows, std::nullopt, candidates, std::nullopt,
                                          latest_stamp);
}

std::unique_ptr<Snapshot> SnapshotOfSome(const ShardBase& shard, RowStore& rows, RowSet only_rows,
                                         RowStore& candidates, RowSet only_candidates) {
  return std::make_unique<SparseSnapshot>(shard, rows, std::move(only_rows), candidates,
                                          std::move(only_candidates), 0);
}

}  // namespace gradwire::store
