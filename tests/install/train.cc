// Learns a number for each of three keys by gradient descent, and fails unless it gets there.
#include <gradwire/gradwire.h>

#include <array>
#include <cmath>
#include <iostream>

gradwire::Status Train(gradwire::Node& node) {
  const std::array<uint64_t, 3> keys = {0, 7, UINT64_MAX};
  const std::array<float, 3> targets = {1, -2, 3};
  const auto table = *gradwire::SparseTable::Open(
      node, "weights", {.optimizer = gradwire::Sgd{.lr = 0.2}, .consistency = gradwire::Sync{}});

  std::array<float, 3> weights{};
  std::array<float, 3> errors{};
  for (int step = 0; step < 100; ++step) {
    for (size_t i = 0; i < keys.size(); ++i) errors[i] = weights[i] - targets[i];
    if (auto status = table.PushPull(keys, errors, weights); !status.ok()) return status;
  }
  for (const float error : errors) {
    if (!(std::abs(error) < 1e-4)) return {gradwire::Code::kInternal, "it did not converge"};
  }
  return {};
}

int main() {
  const gradwire::Status status = gradwire::RunProcess({.work = Train});
  std::cout << "training: " << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
