#include <algorithm>
#include <functional>

#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_layout.h"
#include "store/stamp.h"

namespace gradwire::checkpoint {
namespace {

using store::Column;
using store::RowBatch;
using store::Snapshot;

enum class Part : uint8_t { kRows, kCandidates };

// A tensor is one pass over the snapshot, which gathers only that column. `field` gives the
// tensor's elements in a batch.
template <typename Field>
auto ColumnOf(const Snapshot& snapshot, Part part, Column column, Field field) {
  return [&snapshot, part, column, field](const Sink& sink) {
    for (uint64_t cursor = 0; const auto batch = snapshot.Read(cursor, column);) {
      if (batch->sightings.empty() != (part == Part::kRows)) continue;
      const auto& elements = std::invoke(field, *batch);
      GW_RETURN_IF_ERROR(sink(std::as_bytes(std::span(elements))));
    }
    return Status();
  };
}

template <auto kHalf>
auto HalfOfStamps(const RowBatch& batch) {
  std::vector<decltype(kHalf(0))> halves(batch.stamps.size());
  std::ranges::transform(batch.stamps, halves.begin(), kHalf);
  return halves;
}

void AddSparse(const Snapshot& snapshot, std::vector<TensorSource>& tensors) {
  const store::Spec& spec = snapshot.spec();
  const auto add = [&](const char* suffix, DType dtype, const Shape& shape, Part part,
                       Column column, auto field) {
    tensors.push_back({spec.name + suffix, dtype, shape, ColumnOf(snapshot, part, column, field)});
  };
  using enum Column;
  using enum DType;
  const auto add_stamps = [&](const char* steps_suffix, const char* ticks_suffix, uint64_t count,
                              Part part) {
    add(steps_suffix, kU64, {count}, part, kStamps, &HalfOfStamps<store::StepOfStamp>);
    if (!spec.orders_writes()) return;
    add(ticks_suffix, kU32, {count}, part, kStamps, &HalfOfStamps<store::TickOfStamp>);
  };
  const uint64_t rows = snapshot.rows();
  add(kKeysSuffix, kU64, {rows}, Part::kRows, kNone, &RowBatch::keys);
  add(kValuesSuffix, kF32, {rows, spec.options.dim}, Part::kRows, kValues, &RowBatch::values);
  if (snapshot.state_size() > 0) {
    add(kStateSuffix, kF32, {rows, snapshot.state_size()}, Part::kRows, kState, &RowBatch::state);
  }
  if (spec.evicts()) add_stamps(kLastStepsSuffix, kLastTicksSuffix, rows, Part::kRows);
  if (snapshot.candidates() == 0) return;
  const Shape shape = {snapshot.candidates()};
  add(kCandidateKeysSuffix, kU64, shape, Part::kCandidates, kNone, &RowBatch::keys);
  add(kCandidateSightingsSuffix, kU32, shape, Part::kCandidates, kNone, &RowBatch::sightings);
  add_stamps(kCandidateLastStepsSuffix, kCandidateLastTicksSuffix, snapshot.candidates(),
             Part::kCandidates);
}

void AddDense(const Snapshot& snapshot, std::vector<TensorSource>& tensors) {
  const store::Spec& spec = snapshot.spec();
  uint64_t values = 0;
  uint64_t state = 0;
  std::vector<uint32_t> state_sizes;
  for (uint64_t before = 0, cursor = 0; const auto batch = snapshot.Read(cursor, Column::kNone);
       before = cursor) {
    const uint32_t width = spec.Width(batch->keys[0]);
    // Only a custom optimizer knows how much state it keeps for a short chunk, so that one is read.
    state_sizes.push_back(width == spec.options.dim
                              ? snapshot.state_size()
                              : snapshot.Read(before, Column::kState)->state.size());
    values += width;
    state += state_sizes.back();
  }
  const auto add = [&](const char* suffix, DType dtype, uint64_t count, Column column, auto field) {
    tensors.push_back(
        {spec.name + suffix, dtype, {count}, ColumnOf(snapshot, Part::kRows, column, field)});
  };
  add(kKeysSuffix, DType::kU64, snapshot.rows(), Column::kNone, &RowBatch::keys);
  add(kValuesSuffix, DType::kF32, values, Column::kValues, &RowBatch::values);
  if (state == 0) return;
  add(kStateSuffix, DType::kF32, state, Column::kState, &RowBatch::state);
  auto write = [sizes = state_sizes](const Sink& sink) {
    return sink(std::as_bytes(std::span(sizes)));
  };
  tensors.push_back({spec.name + kStateSizesSuffix, DType::kU32, {snapshot.rows()}, write});
}

// Returns how many distinct keys were erased.
uint64_t AddErased(const store::Changes& changes, std::vector<TensorSource>& tensors) {
  std::vector<uint64_t> keys = changes.erased;
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  const uint64_t count = keys.size();
  if (count == 0) return 0;
  auto write = [all = std::move(keys)](const Sink& sink) {
    return sink(std::as_bytes(std::span(all)));
  };
  tensors.push_back(
      {changes.written->spec().name + kErasedKeysSuffix, DType::kU64, {count}, std::move(write)});
  return count;
}

}  // namespace

Result<ShardFile> WriteShard(Disk& disk, const std::string& draft, uint32_t partition,
                             std::span<const TableToWrite> tables) {
  ShardFile shard{.partition = partition, .name = ShardFileName(partition)};
  std::vector<TensorSource> tensors;
  for (const auto& [whole, changes] : tables) {
    const Snapshot* snapshot = changes != nullptr ? changes->written.get() : whole;
    if (changes != nullptr) {
      shard.changes[whole->spec().name] = {AddErased(*changes, tensors), whole->rows()};
    }
    if (snapshot->rows() + snapshot->candidates() == 0) continue;
    shard.rows[snapshot->spec().name] = snapshot->rows();
    (snapshot->spec().dense() ? AddDense : AddSparse)(*snapshot, tensors);
  }
  const auto digest = WriteTensors(disk, draft + "/" + shard.name, std::move(tensors));
  if (digest.status().code() == Code::kNotFound) {
    return Fail(kNotShared, "the checkpoint folder is not shared: the scheduler made ", draft,
                ", and this server does not see it; save to a folder that every host mounts at the "
                "same path");
  }
  GW_RETURN_IF_ERROR(digest);
  shard.bytes = digest->bytes;
  shard.checksum = digest->checksum;
  return shard;
}

}  // namespace gradwire::checkpoint
