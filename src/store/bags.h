// Pooling a batch's rows by bag, and the gradients of that. Every path gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "store/isa.h"

namespace gradwire::store {

// One feature of a batch, with each id replaced by the number of its row.
struct Bags {
  static constexpr uint32_t kLeftOut = UINT32_MAX;  // This stands for an id that is padding.

  size_t count() const { return starts.size() - 1; }

  std::span<const uint32_t> rows;
  std::span<const uint32_t> starts;  // Bag i has rows[starts[i]] up to rows[starts[i + 1]].
  std::span<const float> weights;    // This is empty, or has a factor for each of `rows`.
  bool mean = false;
  size_t dim = 0;
};

// In all of these, bag i's floats begin `i * stride` into `pooled` or `gradients`.

void PoolBags(const Bags& bags, const float* rows, float* pooled, size_t stride,
              Isa isa = BestIsa());
// Adds each bag's gradient to the sums of its rows.
void SpreadBags(const Bags& bags, const float* gradients, size_t stride, float* sums,
                Isa isa = BestIsa());
// Writes the gradient of each weight to `out`.
void WeighBags(const Bags& bags, const float* rows, const float* gradients, size_t stride,
               float* out, Isa isa = BestIsa());

}  // namespace gradwire::store
