#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "bench/trial.h"

namespace gradwire::bench {

// Turns a number into a random row below `rows` (at most 2^32), always the same one. The k-th most
// popular row has a weight of k^-exponent, so an exponent of 0 is uniform.
class RowChooser {
 public:
  RowChooser(size_t rows, double exponent)
      : rows_(rows),
        exponent_(exponent),
        lowest_(Area(1.5) - 1),
        highest_(Area(static_cast<double>(rows) + 0.5)),
        surely_(2 - AreaEnd(Area(2.5) - std::pow(2, -exponent))) {}

  size_t operator()(uint64_t number) const {
    uint64_t bits = Scramble(~number);
    if (exponent_ == 0) return (bits >> 32) * rows_ >> 32;
    // Rejection-inversion: exact, and with no table, whatever the number of rows.
    for (;; bits = Scramble(bits + 1)) {
      const double area = std::lerp(lowest_, highest_, static_cast<double>(bits >> 11) * 0x1p-53);
      const double x = AreaEnd(area);
      const double k = std::clamp(std::round(x), 1.0, static_cast<double>(rows_));
      if (k - x <= surely_ || area >= Area(k + 0.5) - std::pow(k, -exponent_)) {
        return RowOfRank(static_cast<uint64_t>(k) - 1);
      }
    }
  }

  // A prime scatters the popular rows, which would otherwise be neighbours in a server's memory.
  size_t RowOfRank(uint64_t rank) const { return rank * 2654435761 % rows_; }

 private:
  // The integral of t^-exponent from 1 to x, and its inverse.
  double Area(double x) const {
    const double power = 1 - exponent_;
    return power == 0 ? std::log(x) : std::expm1(power * std::log(x)) / power;
  }
  double AreaEnd(double area) const {
    const double power = 1 - exponent_;
    return std::exp(power == 0 ? area : std::log1p(power * area) / power);
  }

  size_t rows_;
  double exponent_;
  double lowest_;
  double highest_;
  double surely_;  // A draw this near its whole number needs no second look.
};

}  // namespace gradwire::bench
