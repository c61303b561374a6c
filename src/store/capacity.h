#pragma once

#include <cstddef>
#include <cstdint>

#include "store/row_layout.h"
#include "store/spec.h"

namespace gradwire::store {

// The layout of a sparse table's rows, each with `state` floats for the optimizer.
RowLayout LayoutOfRows(const Spec& spec, size_t state);
// A candidate's one float holds the bits of its count of sightings.
RowLayout LayoutOfCandidates(const Spec& spec);

// What one shard may hold. Replicas must refuse and evict alike, so the numbers of rows come from a
// fixed formula, and not from the memory that a shard happens to use.
struct Capacity {
  static Capacity Of(const Spec& spec, size_t state, uint32_t partitions);

  uint64_t rows;
  uint64_t candidates;
  uint64_t bytes;  // So many rows and candidates fit in this, unless even one of each does not.
};

}  // namespace gradwire::store
