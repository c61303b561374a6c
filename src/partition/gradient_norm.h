// The norm of the update that a synchronous step would make, before the workers decide on it.
#pragma once

#include <algorithm>
#include <cmath>

#include "partition/op.h"

namespace gradwire::ps {

// The payload of a Measure.
struct NormRequest {
  double order = 2;
  double extra = 0;  // One more element of the vector, beside the gradients.
};

inline Result<NormRequest> NormRequestIn(const Op& measure) {
  NormRequest request{.order = 0};
  if (measure.payload.size() == sizeof request) request = measure.payload.as<NormRequest>().front();
  if (request.order > 0) return request;
  return Status(Code::kInvalidArgument, "the order of a norm must be above 0");
}

// A norm that is gathered in shares, one from each partition. One NaN makes it NaN.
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

}  // namespace gradwire::ps
