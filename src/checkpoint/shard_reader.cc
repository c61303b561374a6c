#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_layout.h"
#include "store/stamp.h"

namespace gradwire::checkpoint {
namespace {

// How many of the `left` rows go in one batch.
uint64_t RowsInBatch(uint64_t left, size_t row_floats) {
  const size_t row_bytes = (2 * sizeof(uint64_t)) + (row_floats * sizeof(float));
  return std::min(left, std::max<uint64_t>(1, limits::kChunkBytes / row_bytes));
}

Status ReadStamps(const TensorFile& file, const StoredStamps& stored, uint64_t first, uint64_t rows,
                  std::vector<uint64_t>& stamps) {
  if (stored.steps.count == 0) return {};
  GW_RETURN_IF_ERROR(file.Read(stored.steps, first, rows, stamps));
  std::vector<uint32_t> ticks(rows);
  if (stored.ticks.count > 0) GW_RETURN_IF_ERROR(file.Read(stored.ticks, first, rows, ticks));
  std::ranges::transform(stamps, ticks, stamps.begin(), store::StampOf);
  return {};
}

}  // namespace

Status VerifyShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard) {
  GW_ASSIGN(const auto layout, ShardLayout::Open(disk, checkpoint, shard));
  return CheckDigest(layout.file, shard.checksum);
}

Result<ShardReader> ShardReader::Open(Disk& disk, const Checkpoint& checkpoint,
                                      const ShardFile& shard) {
  GW_ASSIGN(auto layout, ShardLayout::Open(disk, checkpoint, shard));
  return ShardReader(std::move(layout));
}

Result<std::optional<ShardReader::Batch>> ShardReader::Next() {
  for (; table_ < layout_.tables.size(); ++table_, done_ = {}) {
    const StoredTable& stored = layout_.tables[table_];
    Batch batch{.table = stored.saved};
    if (done_.rows < stored.keys.count) {
      GW_RETURN_IF_ERROR(stored.saved->spec.dense() ? ReadChunk(stored, batch.rows)
                                                    : ReadRows(stored, batch.rows));
    } else if (done_.candidates < stored.candidate_keys.count) {
      GW_RETURN_IF_ERROR(ReadCandidates(stored, batch.rows));
    } else {
      continue;
    }
    return std::optional(std::move(batch));
  }
  return std::optional<Batch>();
}

Status ShardReader::ReadChunk(const StoredTable& stored, store::RowBatch& batch) {
  const TensorFile& file = layout_.file;
  const store::Spec& spec = stored.saved->spec;
  const uint64_t index = done_.rows++;
  const uint64_t chunk = stored.chunks[index];
  batch.keys = {chunk};
  GW_RETURN_IF_ERROR(
      file.Read(stored.values, index * spec.options.dim, spec.Width(chunk), batch.values));
  GW_RETURN_IF_ERROR(
      file.Read(stored.state, done_.state_floats, stored.state_sizes[index], batch.state));
  done_.state_floats += stored.state_sizes[index];
  return {};
}

Status ShardReader::ReadRows(const StoredTable& stored, store::RowBatch& batch) {
  const TensorFile& file = layout_.file;
  const size_t dim = stored.saved->spec.options.dim;
  const size_t state = stored.state.count == 0 ? 0 : stored.state.shape.back();
  const uint64_t first = done_.rows;
  const uint64_t rows = RowsInBatch(stored.keys.count - first, dim + state);
  done_.rows += rows;
  GW_RETURN_IF_ERROR(file.Read(stored.keys, first, rows, batch.keys));
  GW_RETURN_IF_ERROR(file.Read(stored.values, first * dim, rows * dim, batch.values));
  GW_RETURN_IF_ERROR(file.Read(stored.state, first * state, rows * state, batch.state));
  return ReadStamps(file, stored.stamps, first, rows, batch.stamps);
}

Status ShardReader::ReadCandidates(const StoredTable& stored, store::RowBatch& batch) {
  const TensorFile& file = layout_.file;
  const uint64_t first = done_.candidates;
  const uint64_t rows = RowsInBatch(stored.candidate_keys.count - first, 1);
  done_.candidates += rows;
  GW_RETURN_IF_ERROR(file.Read(stored.candidate_keys, first, rows, batch.keys));
  GW_RETURN_IF_ERROR(file.Read(stored.candidate_sightings, first, rows, batch.sightings));
  return ReadStamps(file, stored.candidate_stamps, first, rows, batch.stamps);
}

}  // namespace gradwire::checkpoint
