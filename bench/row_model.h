#pragma once

#include <cmath>
#include <span>

#include "bench/trial.h"
#include "gradwire/table_options.h"

namespace gradwire::bench {

inline SparseOptions OptionsOf(const RowKind& kind) {
  SparseOptions options{.dim = kind.dim, .optimizer = Sgd{.lr = kSgdRate}};
  if (kind.optimizer == "rowwise_adagrad") options.optimizer = RowwiseAdagrad{.lr = kSgdRate};
  if (kind.optimizer == "adam") options.optimizer = Adam{.lr = kSgdRate};
  if (kind.storage == "float16") options.storage = FloatType::kFloat16;
  if (kind.storage == "bfloat16") options.storage = FloatType::kBFloat16;
  return options;
}

// What a row must hold. Every gradient is a multiple of (1, 2, ... dim), so that a few numbers
// describe the row under each optimizer.
class RowModel {
 public:
  void Update(const SparseOptions& options, double multiple) {
    ++updates_;
    double change = multiple;
    if (const auto* adam = std::get_if<Adam>(&options.optimizer)) {
      const auto [beta1, beta2] = adam->betas;
      mean_ = std::lerp(multiple, mean_, beta1);
      squares_ = std::lerp(multiple * multiple, squares_, beta2);
      change = mean_ / (1 - std::pow(beta1, updates_)) /
               std::sqrt(squares_ / (1 - std::pow(beta2, updates_)));
    } else if (std::holds_alternative<RowwiseAdagrad>(options.optimizer)) {
      const double dim = options.dim;
      squares_ += multiple * multiple * (dim + 1) * (2 * dim + 1) / 6;
      change = multiple / std::sqrt(squares_);
    }
    value_ -= kSgdRate * change;
    largest_ = std::max(largest_, std::abs(value_));
  }

  // SGD in fp32 is exact. Otherwise each update may be off by a rounding.
  bool Matches(const SparseOptions& options, std::span<const float> row) const {
    double error = std::holds_alternative<Sgd>(options.optimizer) ? 0 : 0x1p-14;
    if (options.storage != FloatType::kFloat32)
      error = options.storage == FloatType::kFloat16 ? 0x1p-10 : 0x1p-7;
    const double allowed = 4 * std::sqrt(updates_) * error * largest_;
    for (size_t j = 0; j < row.size(); ++j) {
      // Adam takes steps of the same size, whatever the size of the gradient.
      const double scale =
          std::holds_alternative<Adam>(options.optimizer) ? 1 : static_cast<double>(j + 1);
      if (!(std::abs(row[j] - (scale * value_)) <= scale * allowed)) return false;
    }
    return true;
  }

 private:
  double updates_ = 0;
  double value_ = 0;
  double largest_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace gradwire::bench
