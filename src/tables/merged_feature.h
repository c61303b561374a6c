#pragma once

#include <cstddef>
#include <cstdint>

#include "base/recycler.h"
#include "gradwire/lookup.h"
#include "store/bags.h"
#include "store/key_index.h"

namespace gradwire::internal {

// What a Lookup keeps of a Feature, and of the Bags of its last Pool.
struct MergedFeature {
  // Numbers the feature's ids among those of its table.
  void Merge(const Feature& feature, store::KeyIndex& index);
  Status TakeBags(const Bags& given);

  store::Bags bags() const { return {rows, starts, weights, mean, dim}; }
  // Checks that `size` floats have a row for each bag, `stride` apart.
  Status CheckRoom(size_t size, size_t stride) const;

  size_t table = 0;
  size_t dim = 0;
  // These are the fields of store::Bags.
  PooledVector<uint32_t> rows;
  PooledVector<uint32_t> starts = {0};
  PooledVector<float> weights;
  bool mean = false;
};

}  // namespace gradwire::internal
