#include <algorithm>
#include <functional>

#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_layout.h"
#include "store/floats.h"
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

// The values were kept in this type, so nothing is rounded.
std::vector<std::byte> HalvesOf(FloatType type, const RowBatch& batch) {
  std::vector<std::byte> halves(batch.values.size() * store::BytesPerValue(type));
  store::Encode(type, batch.values, halves);
  return halves;
}

void AddNumbers(std::string name, std::vector<uint64_t> numbers,
                std::vector<TensorSource>& tensors) {
  const Shape shape = {numbers.size()};
  auto write = [all = std::move(numbers)](const Sink& sink) {
    return sink(std::as_bytes(std::span(all)));
  };
  tensors.push_back({std::move(name), DType::kU64, shape, std::move(write)});
}

void AddSparse(const Snapshot& snapshot, std::vector<TensorSource>& tensors) {
  const store::Spec& spec = snapshot.spec();
  const auto add = [&](const char* suffix, DType dtype, const Shape& shape, Part part,
                       Column column, auto field) {
    tensors.push_back({spec.name + suffix, dtype, shape, ColumnOf(snapshot, part, column, field)});
  };
  using enum Column;
  using enum DType;
  const auto add_stamps = [&](const char* steps_suffix, const char* ticks_suffix,
                              const char* ages_suffix, uint64_t count, Part part) {
    add(steps_suffix, kU64, {count}, part, kMarks, &HalfOfStamps<store::StepOfStamp>);
    if (spec.expires_by_time()) add(ages_suffix, kU64, {count}, part, kMarks, &RowBatch::ages);
    if (!spec.orders_writes()) return;
    add(ticks_suffix, kU32, {count}, part, kMarks, &HalfOfStamps<store::TickOfStamp>);
  };
  const uint64_t rows = snapshot.rows();
  add(kKeysSuffix, kU64, {rows}, Part::kRows, kNone, &RowBatch::keys);
  const FloatType storage = spec.options.storage;
  const auto add_values = [&](auto field) {
    add(kValuesSuffix, DTypeOf(storage), {rows, spec.options.dim}, Part::kRows, kValues, field);
  };
  spec.keeps_halves() ? add_values(std::bind_front(HalvesOf, storage))
                      : add_values(&RowBatch::values);
  if (snapshot.state_size() > 0) {
    add(kStateSuffix, kF32, {rows, snapshot.state_size()}, Part::kRows, kState, &RowBatch::state);
  }
  if (spec.evicts()) add_stamps(kLastStepsSuffix, kLastTicksSuffix, kAgesSuffix, rows, Part::kRows);
  if (spec.counts_uses()) add(kUsesSuffix, kU64, {rows}, Part::kRows, kMarks, &RowBatch::uses);
  if (snapshot.candidates() == 0) return;
  const Shape shape = {snapshot.candidates()};
  add(kCandidateKeysSuffix, kU64, shape, Part::kCandidates, kNone, &RowBatch::keys);
  add(kCandidateSightingsSuffix, kU32, shape, Part::kCandidates, kNone, &RowBatch::sightings);
  add_stamps(kCandidateLastStepsSuffix, kCandidateLastTicksSuffix, kCandidateAgesSuffix,
             snapshot.candidates(), Part::kCandidates);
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
uint64_t AddErased(const Snapshot& whole, const store::Changes& changes,
                   std::vector<TensorSource>& tensors) {
  std::vector<uint64_t> keys = whole.ExpiredKeys();
  keys.insert(keys.end(), changes.erased.begin(), changes.erased.end());
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  const uint64_t count = keys.size();
  if (count > 0) AddNumbers(whole.spec().name + kErasedKeysSuffix, std::move(keys), tensors);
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
      shard.changes[whole->spec().name] = {AddErased(*whole, *changes, tensors), whole->rows()};
    }
    const bool empty = snapshot->rows() + snapshot->candidates() == 0;
    if (const auto [time, use] = whole->clocks();
        SavesClocks(whole->spec()) && (!empty || changes != nullptr))
      AddNumbers(whole->spec().name + kClocksSuffix, {time, use}, tensors);
    if (empty) continue;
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
