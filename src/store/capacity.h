#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/limits.h"
#include "store/spec.h"

namespace gradwire::store {

// How many rows and candidates one shard may hold. Replicas must refuse and evict alike, so this
// comes from a fixed formula and not from the memory that a shard happens to use.
struct Capacity {
  static constexpr uint64_t kIndexBytes = 24;     // What every row is charged beyond its floats.
  static constexpr uint64_t kEvictionBytes = 36;  // What a stamp and an IdleQueue entry add.
  static constexpr uint64_t kCandidateBytes = 4 + kIndexBytes + kEvictionBytes;
  static constexpr uint64_t kCandidateShare = 4;  // Candidates get a quarter of the cap.

  // `row_floats` counts values and optimizer state.
  static Capacity Of(const Spec& spec, size_t row_floats, uint32_t partitions) {
    if (spec.options.max_bytes == 0) return {limits::kShardRows, limits::kShardRows};
    const uint64_t bytes = spec.options.max_bytes / std::max(partitions, 1U);
    const uint64_t for_candidates = spec.admits() ? bytes / kCandidateShare : 0;
    const uint64_t row_bytes =
        (row_floats * sizeof(float)) + kIndexBytes + (spec.evicts() ? kEvictionBytes : 0);
    return {std::clamp<uint64_t>((bytes - for_candidates) / row_bytes, 1, limits::kShardRows),
            std::clamp<uint64_t>(for_candidates / kCandidateBytes, 1, limits::kShardRows)};
  }

  uint64_t rows;
  uint64_t candidates;
};

}  // namespace gradwire::store
