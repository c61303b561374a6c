// The norm of the update that a synchronous step would make, before the workers decide on it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "partition/shards.h"

namespace gradwire::ps {

// The payload of a Measure.
struct NormRequest {
  double order = 2;
  double extra = 0;
};
Result<NormRequest> NormRequestIn(const Op& measure);

// A norm that is gathered in shares, one from each partition. A NaN stays.
class NormSum {
 public:
  explicit NormSum(double order) : order_(order) {}

  void AddElement(double element) {
    if (order_ == 2) return AddShare(element * element);
    AddShare(std::isinf(order_) ? std::abs(element) : std::pow(std::abs(element), order_));
  }
  void AddShare(double share) {
    share_ = std::isinf(order_) && !std::isnan(share) ? std::max(share_, share) : share_ + share;
  }
  double share() const { return share_; }
  double norm() const { return std::isinf(order_) ? share_ : std::pow(share_, 1 / order_); }

 private:
  double order_;
  double share_ = 0;
};

// The operations that one worker has staged in one step, in order.
using StagedOps = std::span<const Op>;

size_t CountMeasures(StagedOps ops);

// One partition's share of the `round`th norm of a step, counted from 1. `workers` are in the order
// of their ranks, and `contributors` is what an average divides by.
double NormShare(const Shards& shards, std::span<const StagedOps> workers, size_t round,
                 double order, int contributors);

}  // namespace gradwire::ps
