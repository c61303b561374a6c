#include <algorithm>

#include "base/limits.h"
#include "table/candidates.h"
#include "table/shard_base.h"

namespace gradwire::table {
namespace {

class SparseSnapshot final : public SnapshotBase {
 public:
  SparseSnapshot(const ShardBase& shard, RowStore& rows, RowStore& candidates)
      : SnapshotBase(shard), rows_(rows.Freeze()), candidates_(candidates.Freeze()) {}

  uint64_t rows() const override { return rows_.size; }
  uint64_t candidates() const override { return candidates_.size; }

  std::optional<RowBatch> Read(uint64_t& cursor, Column column) const override {
    if (const auto entries = Take(rows_, 0, cursor); !entries.empty()) {
      RowBatch batch = KeysAndSteps(rows_, entries, column);
      const size_t dim = spec().options.dim;
      if (Wants(column, Column::kValues)) batch.values = Gather(entries, 0, dim);
      if (Wants(column, Column::kState)) batch.state = Gather(entries, dim, state_size());
      return batch;
    }
    const auto entries = Take(candidates_, rows_.index.groups(), cursor);
    if (entries.empty()) return std::nullopt;
    RowBatch batch = KeysAndSteps(candidates_, entries, column);
    for (const IndexEntry& entry : entries) {
      batch.sightings.push_back(Candidates::SightingsIn(candidates_.Read(entry.row)));
    }
    return batch;
  }

 private:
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

  static RowBatch KeysAndSteps(const RowStore::Frozen& store, std::span<const IndexEntry> entries,
                               Column column) {
    const bool steps = store.layout.keeps_steps() && Wants(column, Column::kLastSteps);
    RowBatch batch;
    batch.keys.reserve(entries.size());
    for (const IndexEntry& entry : entries) {
      batch.keys.push_back(entry.key);
      if (steps) batch.last_steps.push_back(store.layout.StepOf(store.Read(entry.row)));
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
};

}  // namespace

std::unique_ptr<Snapshot> NewSparseSnapshot(const ShardBase& shard, RowStore& rows,
                                            RowStore& candidates) {
  return std::make_unique<SparseSnapshot>(shard, rows, candidates);
}

}  // namespace gradwire::table
