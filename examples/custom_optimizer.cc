// A server with an optimizer of its own. Every role of the job runs this program, as the stock
// server does not know the rule; started alone, it plays them all.
#include <gradwire/gradwire.h>

#include <cmath>
#include <iostream>

using gradwire::Result;
using gradwire::Status;

// Signum: a step of fixed size against the sign of the gradient's running mean.
class Signum final : public gradwire::UpdateRule {
 public:
  explicit Signum(float beta) : beta_(beta) {}

  size_t StateSize(size_t width) const override { return width; }

  void Update(std::span<float> values, std::span<float> mean, std::span<const float> gradient,
              float lr) const override {
    for (size_t i = 0; i < values.size(); ++i) {
      mean[i] = beta_ * mean[i] + (1 - beta_) * gradient[i];
      if (mean[i] != 0) values[i] -= std::copysign(lr, mean[i]);
    }
  }

 private:
  float beta_;
};

Result<std::unique_ptr<gradwire::UpdateRule>> MakeSignum(
    const gradwire::CustomOptimizer& settings) {
  const auto beta = settings.parameters.find("beta");
  if (beta == settings.parameters.end()) {
    return Status(gradwire::Code::kInvalidArgument, "signum needs the parameter beta");
  }
  return std::make_unique<Signum>(static_cast<float>(beta->second));
}

void RegisterSignum(gradwire::Node& node) {
  if (node.role() != gradwire::Role::kServer) return;
  const Status status = node.RegisterOptimizer("signum", MakeSignum);
  if (!status.ok()) std::cerr << status.ToString() << '\n';
}

Status Work(gradwire::Node& node) {
  const gradwire::CustomOptimizer signum{"signum", 0.25, {{"beta", 0.9}}};
  auto table = gradwire::SparseTable::Open(node, "weights", {.optimizer = signum});
  if (!table.ok()) return table.status();

  // The mean stays positive, so the second step goes the same way as the first.
  const uint64_t key = node.rank();
  for (const float gradient : {8.0F, -1.0F}) {
    float weight = 0;
    const Status status = table->PushPull({&key, 1}, {&gradient, 1}, {&weight, 1});
    if (!status.ok()) return status;
    std::cout << "gradient " << gradient << " gives " << weight << '\n';
  }
  return {};
}

int main() {
  const Status status = gradwire::RunProcess({.work = Work, .prepare = RegisterSignum});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
