// The arithmetic of the model. Logistic regression is the case with no factors.
#pragma once

#include <cstddef>
#include <vector>

#include "train/batch.h"

namespace gradwire::train {

// The part of a model that one batch uses, or its gradient, in the order of the batch's keys.
struct Parameters {
  size_t rank = 0;  // Factors for each key.
  float bias = 0;
  std::vector<float> weights;
  std::vector<float> factors;

  void Resize(size_t keys) {
    weights.resize(keys);
    factors.resize(keys * rank);
  }
};

// bias + sum(w[i] x[i]) + sum over i < j of dot(v[i], v[j]) x[i] x[j], for each row.
std::vector<float> Logits(const Batch& batch, const Parameters& parameters);

// The gradient of the batch's mean of: log loss + factor_penalty / 2 * sum(|v[i]|^2) over the
// features of the row.
Parameters Gradient(const Batch& batch, const Parameters& parameters, float factor_penalty);

}  // namespace gradwire::train
