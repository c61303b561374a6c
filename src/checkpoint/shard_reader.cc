#include "checkpoint/shard_reader.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "store/floats.h"
#include "store/stamp.h"

namespace gradwire::checkpoint {
namespace {

// How many of the `left` rows go in one batch.
uint64_t RowsInBatch(uint64_t left, size_t row_floats) {
  const size_t row_bytes = (4 * sizeof(uint64_t)) + (row_floats * sizeof(float));
  return std::min(left, std::max<uint64_t>(1, limits::kChunkBytes / row_bytes));
}

Status ReadStamps(const ReadableFile& file, const StoredStamps& stored, uint64_t first,
                  uint64_t rows, store::RowBatch& batch) {
  if (stored.steps.count == 0) return {};
  if (stored.ages.count > 0)
    GW_RETURN_IF_ERROR(ReadElements(file, stored.ages, first, rows, batch.ages));
  std::vector<uint64_t>& stamps = batch.stamps;
  GW_RETURN_IF_ERROR(ReadElements(file, stored.steps, first, rows, stamps));
  std::vector<uint32_t> ticks(rows);
  if (stored.ticks.count > 0)
    GW_RETURN_IF_ERROR(ReadElements(file, stored.ticks, first, rows, ticks));
  std::ranges::transform(stamps, ticks, stamps.begin(), store::StampOf);
  return {};
}

Status ReadValues(const ReadableFile& file, const Tensor& tensor, FloatType storage, uint64_t first,
                  size_t count, std::vector<float>& values) {
  if (storage == FloatType::kFloat32) return ReadElements(file, tensor, first, count, values);
  std::vector<uint16_t> halves;
  GW_RETURN_IF_ERROR(ReadElements(file, tensor, first, count, halves));
  values.resize(count);
  store::Decode(storage, std::as_bytes(std::span(halves)), values);
  return {};
}

// A row of an earlier link has grown older since, and its uses have faded.
void BringUpToDate(store::SavedClocks own, store::SavedClocks newest, store::RowBatch& batch) {
  for (uint64_t& age : batch.ages) age += newest.time - std::min(own.time, newest.time);
  for (uint64_t& level : batch.uses) level = store::RestartedUse(level, newest.use);
  batch.clocks.use = store::RestartedUse(newest.use, newest.use);
}

// The batch begins at place `first` of its layer.
void DropStale(const std::vector<bool>& stale, uint64_t first, store::RowBatch& batch) {
  if (stale.empty()) return;
  store::RowBatch fresh;
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    if (!stale[first + i]) fresh.AppendRow(batch, i);
  }
  batch = std::move(fresh);
}

}  // namespace

Result<std::optional<ShardReader::Batch>> ShardReader::Next() {
  while (table_ < tables_.size()) {
    const TableLayers& table = tables_[table_];
    if (layer_ == table.layers.size()) {
      ++table_;
      layer_ = 0;
      continue;
    }
    const Layer& layer = table.layers[layer_];
    const store::Spec& spec = table.saved->spec;
    Batch batch{.table = table.saved};
    if (done_.rows < layer.stored.keys.count) {
      GW_RETURN_IF_ERROR(Open(layer.path));
      GW_RETURN_IF_ERROR(spec.dense() ? ReadChunk(spec, layer, batch.rows)
                                      : ReadRows(spec, layer, batch.rows));
    } else if (column_ == store::Column::kAll &&
               done_.candidates < layer.stored.candidate_keys.count) {
      GW_RETURN_IF_ERROR(Open(layer.path));
      GW_RETURN_IF_ERROR(ReadCandidates(layer, batch.rows));
    } else {
      ++layer_;
      done_ = {};
    }
    BringUpToDate(layer.stored.clocks, table.layers.front().stored.clocks, batch.rows);
    if (!batch.rows.keys.empty()) return std::optional(std::move(batch));
  }
  return std::optional<Batch>();
}

Status ShardReader::ForEach(const std::function<Status(Batch&)>& visit) {
  while (true) {
    GW_ASSIGN(auto batch, Next());
    if (!batch) return {};
    GW_RETURN_IF_ERROR(visit(*batch));
  }
}

// One file is open at a time, as a chain may have more of them than a process has descriptors.
Status ShardReader::Open(const std::string& path) {
  if (path == path_) return {};
  GW_ASSIGN(file_, OpenDataFile(disk_, path));
  path_ = path;
  return {};
}

Status ShardReader::ReadChunk(const store::Spec& spec, const Layer& layer, store::RowBatch& batch) {
  const StoredTable& stored = layer.stored;
  const uint64_t index = done_.rows++;
  const uint64_t first_state = done_.state_floats;
  done_.state_floats += stored.state_sizes[index];
  if (!layer.stale_rows.empty() && layer.stale_rows[index]) return {};
  const uint64_t chunk = stored.chunks[index];
  batch.keys = {chunk};
  if (Wants(column_, store::Column::kValues)) {
    GW_RETURN_IF_ERROR(ReadElements(*file_, stored.values, index * spec.options.dim,
                                    spec.Width(chunk), batch.values));
  }
  if (!Wants(column_, store::Column::kState)) return {};
  return ReadElements(*file_, stored.state, first_state, stored.state_sizes[index], batch.state);
}

Status ShardReader::ReadRows(const store::Spec& spec, const Layer& layer, store::RowBatch& batch) {
  const StoredTable& stored = layer.stored;
  const bool has_state = stored.state.count > 0 && Wants(column_, store::Column::kState);
  const size_t dim = Wants(column_, store::Column::kValues) ? spec.options.dim : 0;
  const size_t state = has_state ? stored.state.shape.back() : 0;
  const uint64_t first = done_.rows;
  const uint64_t rows = RowsInBatch(stored.keys.count - first, dim + state);
  done_.rows += rows;
  GW_RETURN_IF_ERROR(ReadElements(*file_, stored.keys, first, rows, batch.keys));
  GW_RETURN_IF_ERROR(ReadValues(*file_, stored.values, spec.options.storage, first * dim,
                                rows * dim, batch.values));
  GW_RETURN_IF_ERROR(ReadElements(*file_, stored.state, first * state, rows * state, batch.state));
  if (Wants(column_, store::Column::kMarks)) {
    GW_RETURN_IF_ERROR(ReadStamps(*file_, stored.stamps, first, rows, batch));
    if (stored.uses.count > 0)
      GW_RETURN_IF_ERROR(ReadElements(*file_, stored.uses, first, rows, batch.uses));
  }
  DropStale(layer.stale_rows, first, batch);
  return {};
}

Status ShardReader::ReadCandidates(const Layer& layer, store::RowBatch& batch) {
  const StoredTable& stored = layer.stored;
  const uint64_t first = done_.candidates;
  const uint64_t rows = RowsInBatch(stored.candidate_keys.count - first, 1);
  done_.candidates += rows;
  GW_RETURN_IF_ERROR(ReadElements(*file_, stored.candidate_keys, first, rows, batch.keys));
  GW_RETURN_IF_ERROR(
      ReadElements(*file_, stored.candidate_sightings, first, rows, batch.sightings));
  GW_RETURN_IF_ERROR(ReadStamps(*file_, stored.candidate_stamps, first, rows, batch));
  DropStale(layer.stale_candidates, first, batch);
  return {};
}

}  // namespace gradwire::checkpoint
