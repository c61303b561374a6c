#include "checkpoint/shard_layout.h"

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"

namespace gradwire::checkpoint {
namespace {

class LayoutReader {
 public:
  LayoutReader(const TensorFile& file, const store::Spec& spec) : file_(file), spec_(spec) {}

  Result<StoredTable> Read(const ShardFile& shard) && {
    const auto changes = shard.changes.find(spec_.name);
    if (changes != shard.changes.end() && changes->second.erased > 0) {
      GW_RETURN_IF_ERROR(
          Take(kErasedKeysSuffix, DType::kU64, {changes->second.erased}, table_.erased_keys));
    }
    if (SavesClocks(spec_) && (changes != shard.changes.end() || shard.rows.contains(spec_.name)))
      GW_RETURN_IF_ERROR(ReadClocks());
    if (shard.rows.contains(spec_.name)) {
      const uint64_t rows = shard.rows.at(spec_.name);
      GW_RETURN_IF_ERROR(Take(kKeysSuffix, DType::kU64, {rows}, table_.keys));
      GW_RETURN_IF_ERROR(spec_.dense() ? ReadDense(rows) : ReadSparse(rows));
    }
    return std::move(table_);
  }

 private:
  Status Wrong(const char* suffix) const {
    return Damaged(file_.path,
                   Quote(spec_.name + suffix) + " is missing or does not fit the manifest");
  }

  Status Take(const char* suffix, DType dtype, const Shape& shape, Tensor& out) const {
    const Tensor* tensor = file_.Find(spec_.name + suffix);
    if (tensor == nullptr || tensor->dtype != dtype || tensor->shape != shape) return Wrong(suffix);
    out = *tensor;
    return {};
  }

  Status ReadClocks() {
    Tensor tensor{};
    std::vector<uint64_t> clocks;
    GW_RETURN_IF_ERROR(Take(kClocksSuffix, DType::kU64, {2}, tensor));
    GW_RETURN_IF_ERROR(ReadElements(*file_.file, tensor, 0, 2, clocks));
    table_.clocks = {clocks[0], clocks[1]};
    return {};
  }

  Status TakeStamps(const char* steps_suffix, const char* ticks_suffix, const char* ages_suffix,
                    uint64_t count, StoredStamps& out) const {
    if (spec_.expires_by_time())
      GW_RETURN_IF_ERROR(Take(ages_suffix, DType::kU64, {count}, out.ages));
    GW_RETURN_IF_ERROR(Take(steps_suffix, DType::kU64, {count}, out.steps));
    if (file_.Find(spec_.name + ticks_suffix) == nullptr) return {};
    return Take(ticks_suffix, DType::kU32, {count}, out.ticks);
  }

  Status ReadSparse(uint64_t rows) {
    GW_RETURN_IF_ERROR(Take(kValuesSuffix, DTypeOf(spec_.options.storage),
                            {rows, spec_.options.dim}, table_.values));
    if (const Tensor* state = file_.Find(spec_.name + kStateSuffix)) {
      const uint64_t width = state->shape.empty() ? 0 : state->shape.back();
      if (width > limits::kStateFloats) return Wrong(kStateSuffix);
      GW_RETURN_IF_ERROR(Take(kStateSuffix, DType::kF32, {rows, width}, table_.state));
    }
    if (spec_.evicts()) {
      GW_RETURN_IF_ERROR(
          TakeStamps(kLastStepsSuffix, kLastTicksSuffix, kAgesSuffix, rows, table_.stamps));
    }
    if (spec_.counts_uses())
      GW_RETURN_IF_ERROR(Take(kUsesSuffix, DType::kU64, {rows}, table_.uses));
    const Tensor* candidates = file_.Find(spec_.name + kCandidateKeysSuffix);
    if (candidates == nullptr) return {};
    const Shape shape = {candidates->count};
    GW_RETURN_IF_ERROR(Take(kCandidateKeysSuffix, DType::kU64, shape, table_.candidate_keys));
    GW_RETURN_IF_ERROR(
        Take(kCandidateSightingsSuffix, DType::kU32, shape, table_.candidate_sightings));
    return TakeStamps(kCandidateLastStepsSuffix, kCandidateLastTicksSuffix, kCandidateAgesSuffix,
                      candidates->count, table_.candidate_stamps);
  }

  Status ReadDense(uint64_t rows) {
    if (rows > spec_.chunks()) return Wrong(kKeysSuffix);
    GW_RETURN_IF_ERROR(ReadElements(*file_.file, table_.keys, 0, rows, table_.chunks));
    uint64_t floats = 0;
    uint64_t next = 0;
    for (const uint64_t chunk : table_.chunks) {
      if (chunk < next || chunk >= spec_.chunks()) return Wrong(kKeysSuffix);
      next = chunk + 1;
      floats += spec_.Width(chunk);
    }
    GW_RETURN_IF_ERROR(Take(kValuesSuffix, DType::kF32, {floats}, table_.values));

    table_.state_sizes.resize(rows);
    if (file_.Find(spec_.name + kStateSuffix) == nullptr) return {};
    Tensor sizes{};
    GW_RETURN_IF_ERROR(Take(kStateSizesSuffix, DType::kU32, {rows}, sizes));
    GW_RETURN_IF_ERROR(ReadElements(*file_.file, sizes, 0, rows, table_.state_sizes));
    floats = 0;
    for (const uint32_t size : table_.state_sizes) {
      if (size > limits::kStateFloats) return Wrong(kStateSizesSuffix);
      floats += size;
    }
    return Take(kStateSuffix, DType::kF32, {floats}, table_.state);
  }

  const TensorFile& file_;
  const store::Spec& spec_;
  StoredTable table_;
};

}  // namespace

DType DTypeOf(FloatType storage) {
  if (storage == FloatType::kFloat32) return DType::kF32;
  return storage == FloatType::kFloat16 ? DType::kF16 : DType::kBF16;
}

Result<StoredTable> FindTable(const TensorFile& file, const ShardFile& shard,
                              const store::Spec& spec) {
  return LayoutReader(file, spec).Read(shard);
}

}  // namespace gradwire::checkpoint
