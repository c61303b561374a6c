#include "train/factorization_machine.h"

#include <algorithm>
#include <span>

#include "train/metrics.h"

namespace gradwire::train {
namespace {

// Takes linear time, as the pairs add up to ((sum v x)^2 - sum (v x)^2) / 2. Leaves each factor's
// sum v x in `sums`.
float RowLogit(std::span<const Batch::Entry> entries, const Parameters& parameters,
               std::span<float> sums) {
  std::ranges::fill(sums, 0.0F);
  float linear = parameters.bias;
  float pairs = 0;
  for (const auto [key, value] : entries) {
    linear += parameters.weights[key] * value;
    for (size_t f = 0; f < parameters.rank; ++f) {
      const float term = parameters.factors[key * parameters.rank + f] * value;
      sums[f] += term;
      pairs -= term * term;
    }
  }
  for (float sum : sums) pairs += sum * sum;
  return linear + pairs / 2;
}

}  // namespace

std::vector<float> Logits(const Batch& batch, const Parameters& parameters) {
  std::vector<float> logits(batch.size());
  std::vector<float> sums(parameters.rank);
  for (size_t row = 0; row < batch.size(); ++row) {
    logits[row] = RowLogit(batch.entries(row), parameters, sums);
  }
  return logits;
}

Parameters Gradient(const Batch& batch, const Parameters& parameters, float factor_penalty) {
  const size_t rank = parameters.rank;
  Parameters gradient{.rank = rank};
  gradient.Resize(batch.keys().size());
  std::vector<float> sums(rank);
  const auto rows = static_cast<float>(batch.size());
  const float penalty = factor_penalty / rows;
  for (size_t row = 0; row < batch.size(); ++row) {
    const float predicted = Sigmoid(RowLogit(batch.entries(row), parameters, sums));
    const float error = (predicted - (batch.positive(row) ? 1.0F : 0.0F)) / rows;
    gradient.bias += error;
    for (const auto [key, value] : batch.entries(row)) {
      gradient.weights[key] += error * value;
      for (size_t f = 0; f < rank; ++f) {
        const float factor = parameters.factors[key * rank + f];
        gradient.factors[key * rank + f] +=
            error * value * (sums[f] - factor * value) + penalty * factor;
      }
    }
  }
  return gradient;
}

}  // namespace gradwire::train
