#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_layout.h"

namespace gradwire::checkpoint {
namespace {

// Calls read(first row, rows, batch) for each batch of a sparse table's rows or candidates.
template <typename ReadRest>
Status VisitBatches(const TensorFile& file, const SavedTable& saved, const Tensor& keys,
                    size_t row_floats, const BatchVisitor& visit, ReadRest read) {
  const size_t row_bytes = (2 * sizeof(uint64_t)) + (row_floats * sizeof(float));
  const uint64_t most = std::max<uint64_t>(1, limits::kChunkBytes / row_bytes);
  for (uint64_t first = 0; first < keys.count; first += most) {
    const uint64_t rows = std::min(most, keys.count - first);
    table::RowBatch batch;
    GW_RETURN_IF_ERROR(file.Read(keys, first, rows, batch.keys));
    GW_RETURN_IF_ERROR(read(first, rows, batch));
    GW_RETURN_IF_ERROR(visit(saved, std::move(batch)));
  }
  return {};
}

Status VisitSparse(const TensorFile& file, const StoredTable& stored, const BatchVisitor& visit) {
  const size_t dim = stored.saved->spec.options.dim;
  const size_t state = stored.state.count == 0 ? 0 : stored.state.shape.back();
  const auto read_rows = [&](uint64_t first, uint64_t rows, table::RowBatch& batch) {
    GW_RETURN_IF_ERROR(file.Read(stored.values, first * dim, rows * dim, batch.values));
    GW_RETURN_IF_ERROR(file.Read(stored.state, first * state, rows * state, batch.state));
    if (stored.last_steps.count == 0) return Status();
    return file.Read(stored.last_steps, first, rows, batch.last_steps);
  };
  const auto read_candidates = [&](uint64_t first, uint64_t rows, table::RowBatch& batch) {
    GW_RETURN_IF_ERROR(file.Read(stored.candidate_sightings, first, rows, batch.sightings));
    return file.Read(stored.candidate_last_steps, first, rows, batch.last_steps);
  };
  GW_RETURN_IF_ERROR(VisitBatches(file, *stored.saved, stored.keys, dim + state, visit, read_rows));
  return VisitBatches(file, *stored.saved, stored.candidate_keys, 1, visit, read_candidates);
}

Status VisitDense(const TensorFile& file, const StoredTable& stored, const BatchVisitor& visit) {
  const table::Spec& spec = stored.saved->spec;
  uint64_t state_done = 0;
  for (size_t i = 0; i < stored.chunks.size(); ++i) {
    table::RowBatch batch{.keys = {stored.chunks[i]}};
    GW_RETURN_IF_ERROR(
        file.Read(stored.values, i * spec.options.dim, spec.Width(stored.chunks[i]), batch.values));
    GW_RETURN_IF_ERROR(file.Read(stored.state, state_done, stored.state_sizes[i], batch.state));
    state_done += stored.state_sizes[i];
    GW_RETURN_IF_ERROR(visit(*stored.saved, std::move(batch)));
  }
  return {};
}

}  // namespace

Status VerifyShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard) {
  const auto layout = ShardLayout::Open(disk, checkpoint, shard);
  GW_RETURN_IF_ERROR(layout);
  const auto digest = DigestOf(*layout->file.file);
  GW_RETURN_IF_ERROR(digest);
  if (digest->checksum == shard.checksum) return {};
  return Damaged(layout->file.path, "it does not match its checksum in the manifest");
}

Status ReadShard(Disk& disk, const Checkpoint& checkpoint, const ShardFile& shard,
                 const BatchVisitor& visit) {
  const auto layout = ShardLayout::Open(disk, checkpoint, shard);
  GW_RETURN_IF_ERROR(layout);
  for (const StoredTable& stored : layout->tables) {
    const auto visit_table = stored.saved->spec.dense() ? VisitDense : VisitSparse;
    GW_RETURN_IF_ERROR(visit_table(layout->file, stored, visit));
  }
  return {};
}

}  // namespace gradwire::checkpoint
