#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gradwire/status.h"
#include "store/key_index.h"
#include "store/shard.h"
#include "store/spec.h"

namespace gradwire::store {

// The gradients of one synchronous step, summed by key in the order added.
class GradientSum {
 public:
  explicit GradientSum(const Spec& spec) : dim_(spec.options.dim), dense_(spec.dense()) {}

  // The arguments are laid out as for Shard::Push.
  void Add(Keys keys, std::span<const float> gradients, std::span<const uint32_t> uses = {});
  void Divide(float divisor);
  std::span<const float> sums() const { return sums_; }
  // Pushes each sum once. Under `check_finite`, pushes nothing if any sum is not finite.
  Status ApplyTo(Shard& shard, uint64_t step) const;

 private:
  size_t dim_;
  bool dense_;
  KeyIndex index_;
  std::vector<uint32_t> uses_;  // One for each key of `index_`, if Add is given any.
  std::vector<float> sums_;     // `dim_` floats for each key of `index_`. Short chunks are padded.
};

}  // namespace gradwire::store
