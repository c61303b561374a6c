#pragma once

#include <cmath>
#include <optional>
#include <vector>

namespace gradwire::train {

inline float Sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

struct Prediction {
  float logit = 0;
  bool positive = false;  // The true label.
};

struct Metrics {
  double accuracy = 0;
  std::optional<double> auc;  // Exact, with ties counted half. None if there is only one class.
  double logloss = 0;
};

// Needs at least one prediction, and refuses any that is not finite.
Metrics Score(std::vector<Prediction> predictions);

}  // namespace gradwire::train
