// The optimizers as PyTorch's documentation and the FTRL paper write them, in doubles.
#pragma once

#include <cmath>
#include <variant>
#include <vector>

#include "gradwire/optimizer.h"

namespace gradwire::store {

class ScalarRow {
 public:
  explicit ScalarRow(const std::vector<float>& values)
      : w_(values.begin(), values.end()), m_(values.size()), v_(values.size()) {}

  const std::vector<double>& values() const { return w_; }

  void Step(const Optimizer& optimizer, const std::vector<float>& gradient, double lr) {
    ++t_;
    new_rate_ = lr != lr_;
    lr_ = lr;
    std::vector<double> g(gradient.begin(), gradient.end());
    std::visit([&](const auto& o) { Step(o, g); }, optimizer);
  }

 private:
  template <typename OptimizerSettings>
  void Step(const OptimizerSettings& o, std::vector<double>& g) {
    if constexpr (requires { o.weight_decay; } && !std::is_same_v<OptimizerSettings, AdamW>) {
      for (size_t i = 0; i < g.size(); ++i) g[i] += o.weight_decay * w_[i];
    }
    mean_square_ = 0;
    for (const double x : g) mean_square_ += x * x / static_cast<double>(g.size());
    for (size_t i = 0; i < g.size(); ++i) w_[i] = Next(o, w_[i], g[i], m_[i], v_[i]);
  }

  static double Next(const Sum& /*o*/, double w, double g, double& /*m*/, double& /*v*/) {
    return w + g;
  }
  static double Next(const Assign& /*o*/, double /*w*/, double g, double& /*m*/, double& /*v*/) {
    return g;
  }
  static double Next(const CustomOptimizer& /*o*/, double w, double /*g*/, double& /*m*/,
                     double& /*v*/) {
    return w;
  }

  double Next(const Sgd& o, double w, double g, double& m, double& /*v*/) const {
    if (o.momentum == 0) return w - (lr_ * g);
    m = t_ == 1 ? g : (o.momentum * m) + ((1 - o.dampening) * g);
    return w - (lr_ * (o.nesterov ? g + (o.momentum * m) : m));
  }

  double Next(const Adagrad& o, double w, double g, double& /*m*/, double& v) const {
    v = (t_ == 1 ? o.initial_accumulator_value : v) + (g * g);
    return w - (lr_ / (1 + ((t_ - 1) * o.lr_decay)) * g / (std::sqrt(v) + o.eps));
  }

  double Next(const RowwiseAdagrad& o, double w, double g, double& /*m*/, double& v) const {
    v = (t_ == 1 ? o.initial_accumulator_value : v) + mean_square_;
    return w - (lr_ * g / (std::sqrt(v) + o.eps));
  }

  double Next(const Adam& o, double w, double g, double& m, double& v) const {
    m = (o.betas[0] * m) + ((1 - o.betas[0]) * g);
    v = (o.betas[1] * v) + ((1 - o.betas[1]) * g * g);
    const double m_hat = m / (1 - std::pow(o.betas[0], t_));
    const double v_hat = v / (1 - std::pow(o.betas[1], t_));
    return w - (lr_ * m_hat / (std::sqrt(v_hat) + o.eps));
  }

  double Next(const AdamW& o, double w, double g, double& m, double& v) const {
    return Next(Adam{.betas = o.betas, .eps = o.eps}, w - (lr_ * o.weight_decay * w), g, m, v);
  }

  double Next(const Ftrl& o, double w, double g, double& z, double& n) const {
    // Gradwire's addition to the paper: z is made to give the value that the row has.
    if (new_rate_ && w != 0) {
      z = (-w * (((o.beta + std::sqrt(n)) / lr_) + o.l2)) - (w > 0 ? o.l1 : -o.l1);
    }
    z += g - ((std::sqrt(n + (g * g)) - std::sqrt(n)) / lr_ * w);
    n += g * g;
    if (std::abs(z) <= o.l1) return 0;
    return -(z - (z > 0 ? o.l1 : -o.l1)) / (((o.beta + std::sqrt(n)) / lr_) + o.l2);
  }

  std::vector<double> w_;
  std::vector<double> m_;
  std::vector<double> v_;
  double t_ = 0;
  double lr_ = 0;
  bool new_rate_ = false;  // True in the first step too.
  double mean_square_ = 0;
};

}  // namespace gradwire::store
