// Which tensors hold a table in a shard file.
#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"
#include "store/shard.h"

namespace gradwire::checkpoint {

// A tensor's name is its table's, then one of these. None ends in another, so names never clash.
inline constexpr const char* kKeysSuffix = ".keys";
inline constexpr const char* kValuesSuffix = ".values";
inline constexpr const char* kStateSuffix = ".state";
inline constexpr const char* kStateSizesSuffix = ".state_sizes";
inline constexpr const char* kLastStepsSuffix = ".last_steps";
inline constexpr const char* kLastTicksSuffix = ".last_ticks";
inline constexpr const char* kAgesSuffix = ".ages";
inline constexpr const char* kUsesSuffix = ".uses";
inline constexpr const char* kClocksSuffix = ".clocks";
inline constexpr const char* kCandidateKeysSuffix = ".candidate_keys";
inline constexpr const char* kCandidateSightingsSuffix = ".candidate_sightings";
inline constexpr const char* kCandidateLastStepsSuffix = ".candidate_last_steps";
inline constexpr const char* kCandidateLastTicksSuffix = ".candidate_last_ticks";
inline constexpr const char* kCandidateAgesSuffix = ".candidate_ages";
inline constexpr const char* kErasedKeysSuffix = ".erased_keys";

// The type of a sparse table's values.
DType DTypeOf(FloatType storage);
// Whether a table has a tensor of clocks in each file that has its rows or its changes.
inline bool SavesClocks(const store::Spec& spec) {
  return spec.expires_by_time() || spec.counts_uses();
}

// When keys were last written: the steps and the ticks of the stamps of store/stamp.h, and the
// ages. Ticks that the file leaves out are 0.
struct StoredStamps {
  Tensor steps{};
  Tensor ticks{};
  Tensor ages{};
};

// One table's tensors, whose types and shapes agree. A tensor that the file lacks has no elements.
struct StoredTable {
  Tensor keys{};
  Tensor values{};
  Tensor state{};
  StoredStamps stamps{};
  Tensor uses{};
  store::SavedClocks clocks;
  Tensor candidate_keys{};
  Tensor candidate_sightings{};
  StoredStamps candidate_stamps{};
  Tensor erased_keys{};
  // For a dense table, the ascending numbers of its chunks, and the floats of state of each chunk.
  std::vector<uint64_t> chunks;
  std::vector<uint32_t> state_sizes;
};

// Refuses tensors that are not what the manifest says in `shard`.
Result<StoredTable> FindTable(const TensorFile& file, const ShardFile& shard,
                              const store::Spec& spec);

}  // namespace gradwire::checkpoint
