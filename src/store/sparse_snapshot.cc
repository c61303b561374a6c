#include <algorithm>

#include "base/limits.h"
#include "store/candidates.h"
#include "store/shard_base.h"

namespace gradwire::store {
namespace {

class SparseSnapshot final : public SnapshotBase {
 public:
  SparseSnapshot(const ShardBase& shard, RowStore& rows, RowStore& candidates,
                 uint64_t latest_stamp)
      : SnapshotBase(shard),
        rows_(rows.Freeze()),
        candidates_(candidates.Freeze()),
        latest_stamp_(latest_stamp) {}

  uint64_t rows() const override { return rows_.size; }
  uint64_t candidates() const override { return candidates_.size; }

  std::optional<RowBatch> Read(uint64_t& cursor, Column column) const override {
    if (const auto entries = Take(rows_, 0, cursor); !entries.empty()) {
      RowBatch batch = KeysAndStamps(rows_, entries, column);
      const size_t dim = spec().options.dim;
      if (Wants(column, Column::kValues)) batch.values = Gather(entries, 0, dim);
      if (Wants(column, Column::kState)) batch.state = Gather(entries, dim, state_size());
      return batch;
    }
    const auto entries = Take(candidates_, rows_.index.groups(), cursor);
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

  // A cursor is a group's number in its high half, and an offset in that group in its low half.
  // The groups of `store` are numbered from `first_group`.
  static std::vector<IndexEntry> Take(const RowStore::Frozen& store, uint64_t first_group,
                                      uint64_t& cursor) {
    const size_t most =
        std::max<size_t>(1, limits::kChunkBytes / (sizeof(uint64_t) + store.layout.row_bytes()));
    std::vector<IndexEntry> taken;
    while (taken.size() < most && (cursor >> 32) < first_group + store.index.groups()) {
      const std::vector<IndexEntry> group = store.index.Group((cursor >> 32) - first_group);
      const auto rest = std::span(group).subspan(cursor & UINT32_MAX);
      const auto part = rest.first(std::min(rest.size(), most - taken.size()));
      taken.insert(taken.end(), part.begin(), part.end());
      cursor = part.size() < rest.size() ? cursor + part.size() : (cursor | UINT32_MAX) + 1;
    }
    return taken;
  }

  static RowBatch KeysAndStamps(const RowStore::Frozen& store, std::span<const IndexEntry> entries,
                                Column column) {
    const bool stamps = store.layout.keeps_stamps() && Wants(column, Column::kStamps);
    RowBatch batch;
    batch.keys.reserve(entries.size());
    for (const IndexEntry& entry : entries) {
      batch.keys.push_back(entry.key);
      if (stamps) batch.stamps.push_back(store.layout.StampIn(store.Read(entry.row)));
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

  RowStore::Frozen rows_;
  RowStore::Frozen candidates_;
  uint64_t latest_stamp_;
};

}  // namespace

std::unique_ptr<Snapshot> NewSparseSnapshot(const ShardBase& shard, RowStore& rows,
                                            RowStore& candidates, uint64_t latest_stamp) {
  return std::make_unique<SparseSnapshot>(shard, rows, candidates, latest_stamp);
}

}  // namespace gradwire::store
