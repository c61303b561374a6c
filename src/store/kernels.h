// The arithmetic of each built-in optimizer on one row. docs/optimizers.md gives the formulas.
//
// Replicas and stored checkpoints depend on the order of these operations and on the layout of the
// state. A row keeps its count of steps only where the formula needs it: last in its state, and as
// a float, as PyTorch does.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "gradwire/optimizer.h"

namespace gradwire::store {

// A row's values, its state and its gradient never overlap.
using Out = float* __restrict;
using In = const float* __restrict;

inline float Decayed(float gradient, float value, float weight_decay) {
  return weight_decay == 0 ? gradient : gradient + (weight_decay * value);
}

struct SumKernel {
  static size_t StateSize(size_t /*width*/) { return 0; }
  static void Update(Out values, Out /*state*/, In gradient, size_t width, double /*lr*/) {
    for (size_t i = 0; i < width; ++i) values[i] += gradient[i];
  }
};

struct AssignKernel {
  static size_t StateSize(size_t /*width*/) { return 0; }
  static void Update(Out values, Out /*state*/, In gradient, size_t width, double /*lr*/) {
    std::copy_n(gradient, width, values);
  }
};

struct SgdKernel {
  static size_t StateSize(size_t /*width*/) { return 0; }
  void Update(Out values, Out /*state*/, In gradient, size_t width, double lr) const {
    const auto rate = static_cast<float>(lr);
    for (size_t i = 0; i < width; ++i) {
      values[i] -= rate * Decayed(gradient[i], values[i], weight_decay);
    }
  }
  float weight_decay;
};

// State: the velocities, then, with dampening, the count of steps. Step 1 is not dampened.
struct MomentumKernel {
  size_t StateSize(size_t width) const { return width + (dampening == 0 ? 0 : 1); }
  void Update(Out values, Out state, In gradient, size_t width, double lr) const {
    const auto rate = static_cast<float>(lr);
    const float share = dampening == 0 || ++state[width] == 1 ? 1 : 1 - dampening;
    for (size_t i = 0; i < width; ++i) {
      const float g = Decayed(gradient[i], values[i], weight_decay);
      state[i] = (momentum * state[i]) + (share * g);
      values[i] -= rate * (nesterov ? g + (momentum * state[i]) : state[i]);
    }
  }
  float momentum;
  float dampening;
  float weight_decay;
  bool nesterov;
};

// SGD whose momentum is back at 0. As in PyTorch, the velocities are kept for a later momentum.
struct RestingMomentumKernel : SgdKernel {
  size_t StateSize(size_t width) const { return resting.StateSize(width); }
  MomentumKernel resting;
};

// State: the sums of squares, then the count of steps if the rate decays. The sums leave out the
// initial accumulator value, so that all state starts as zeros.
struct AdagradKernel {
  size_t StateSize(size_t width) const { return width + (lr_decay == 0 ? 0 : 1); }
  void Update(Out values, Out state, In gradient, size_t width, double lr) const {
    if (lr_decay != 0) lr /= 1 + (std::max(state[width]++, shared_steps - 1) * lr_decay);
    const auto rate = static_cast<float>(lr);
    for (size_t i = 0; i < width; ++i) {
      const float g = Decayed(gradient[i], values[i], weight_decay);
      state[i] += g * g;
      values[i] -= rate * (g / (std::sqrt(initial + state[i]) + eps));
    }
  }
  double lr_decay;
  float weight_decay;
  float initial;
  float eps;
  float shared_steps = 0;  // Tuning::adam_steps.
};

// State: the sum of mean squares.
struct RowwiseAdagradKernel {
  static size_t StateSize(size_t /*width*/) { return 1; }
  void Update(Out values, Out state, In gradient, size_t width, double lr) const {
    float squares = 0;
    for (size_t i = 0; i < width; ++i) {
      const float g = Decayed(gradient[i], values[i], weight_decay);
      squares += g * g;
    }
    *state += squares / static_cast<float>(width);
    Descend(values, gradient, width, RateAt(*state, lr));
  }
  // Gives the same bits as Update on each row in turn. A row's sum must keep its order, so it is a
  // long chain of additions, and the chains of several rows run side by side. A row may be there
  // twice, so this needs gradients that do not depend on the values.
  static constexpr size_t kTogether = 8;
  bool UpdatesTogether() const { return weight_decay == 0; }
  void UpdateTogether(const auto* rows, size_t width, double lr) const {
    std::array<float, kTogether> sums{};
    std::array<float*, kTogether> values;
    std::array<float*, kTogether> states;
    std::array<const float*, kTogether> gradients;
    for (size_t row = 0; row < kTogether; ++row) {
      values[row] = rows[row].values;
      states[row] = rows[row].state;
      gradients[row] = rows[row].gradient;
    }
    for (size_t i = 0; i < width; ++i) {
#pragma GCC unroll 8
      for (size_t row = 0; row < kTogether; ++row)
        sums[row] += gradients[row][i] * gradients[row][i];
    }
    for (float& sum : sums) sum /= static_cast<float>(width);
#pragma GCC unroll 8
    for (size_t row = 0; row < kTogether; ++row) sums[row] = *states[row] += sums[row];
    for (float& sum : sums) sum = RateAt(sum, lr);
#pragma GCC unroll 8
    for (size_t row = 0; row < kTogether; ++row)
      Descend(values[row], gradients[row], width, sums[row]);
  }
  float RateAt(float sum, double lr) const {
    return static_cast<float>(lr) / (std::sqrt(initial + sum) + eps);
  }
  void Descend(Out values, In gradient, size_t width, float rate) const {
    for (size_t i = 0; i < width; ++i) {
      values[i] -= rate * Decayed(gradient[i], values[i], weight_decay);
    }
  }
  float weight_decay;
  float initial;
  float eps;
};

// base^n by squaring, as libm's pow differs between hosts.
class Powers {
 public:
  static constexpr float kMostSteps = 0x1p24F;  // Adding 1 no longer changes a float this large.

  explicit Powers(double base) {
    for (double& square : squares_) {
      square = base;
      // Subnormal numbers are slow, and 1 - x cannot tell them from zero.
      base = base < 0x1p-30 ? 0 : base * base;
    }
  }

  double operator()(float steps) const {
    double power = 1;
    auto n = static_cast<uint32_t>(steps >= 1 && steps < kMostSteps ? steps : kMostSteps);
    for (; n != 0; n &= n - 1) power *= squares_[std::countr_zero(n)];
    return power;
  }

 private:
  std::array<double, 25> squares_{};
};

// State: the first moments, the second moments, the count of steps.
class AdamKernel {
 public:
  // Adam adds `weight_decay` to the gradient; AdamW shrinks the values by `decoupled_decay`.
  // `shared_steps` is Tuning::adam_steps.
  AdamKernel(std::array<double, 2> betas, double eps, double weight_decay, double decoupled_decay,
             uint64_t shared_steps)
      : powers1_(betas[0]),
        powers2_(betas[1]),
        share1_(static_cast<float>(1 - betas[0])),
        share2_(static_cast<float>(1 - betas[1])),
        beta2_(static_cast<float>(betas[1])),
        eps_(static_cast<float>(eps)),
        weight_decay_(static_cast<float>(weight_decay)),
        shared_steps_(static_cast<float>(shared_steps)),
        decoupled_decay_(decoupled_decay) {}

  static size_t StateSize(size_t width) { return (2 * width) + 1; }
  void Update(Out values, Out state, In gradient, size_t width, double lr) const {
    const float own_steps = ++state[2 * width];
    const float steps = shared_steps_ == 0 ? own_steps : shared_steps_;
    const auto rate = static_cast<float>(lr / (1 - powers1_(steps)));
    const auto correction = static_cast<float>(std::sqrt(1 - powers2_(steps)));
    const float eps = shared_steps_ == 0 ? eps_ : eps_ / correction;
    const auto keep = static_cast<float>(1 - (lr * decoupled_decay_));
    const auto update = [&](size_t i) {
      const float g = Decayed(gradient[i], values[i], weight_decay_);
      const float mean = state[i] + (share1_ * (g - state[i]));
      const float square = (beta2_ * state[width + i]) + (share2_ * g * g);
      state[i] = mean;
      state[width + i] = square;
      values[i] = (keep * values[i]) - (rate * (mean / ((std::sqrt(square) / correction) + eps)));
    };
    if (shared_steps_ == 0) {
      for (size_t i = 0; i < width; ++i) update(i);
      return;
    }
    for (size_t i = 0; i < width; ++i) {
      if (gradient[i] != 0 || !std::signbit(gradient[i])) update(i);
    }
  }

 private:
  Powers powers1_;
  Powers powers2_;
  float share1_;
  float share2_;
  float beta2_;
  float eps_;
  float weight_decay_;
  float shared_steps_;
  double decoupled_decay_;
};

// State: z, then n, as in McMahan et al., "Ad Click Prediction: a View from the Trenches".
//
// The paper derives each value from z, n and the rate. A row holds another value if it was set,
// initialized or merged, or the rate has changed. z is then first solved for, to keep that value.
struct FtrlKernel {
  static size_t StateSize(size_t width) { return 2 * width; }
  void Update(Out values, Out state, In gradient, size_t width, double lr) const {
    const auto alpha = static_cast<float>(lr);
    if (alpha == 0) return;  // The formula divides by the rate, and a rate of 0 changes nothing.
    for (size_t i = 0; i < width; ++i) {
      const float value = values[i];
      const float old_root = std::sqrt(state[width + i]);
      const float old_scale = Scale(old_root, alpha);
      const float old_z = ValueOf(state[i], old_scale) == value ? state[i] : ZOf(value, old_scale);
      const float n = state[width + i] + (gradient[i] * gradient[i]);
      const float root = std::sqrt(n);
      const float sigma = (root - old_root) / alpha;
      const float z = old_z + (gradient[i] - (sigma * value));
      const float scale = Scale(root, alpha);
      state[i] = z;
      state[width + i] = n;
      values[i] = scale == 0 ? value : ValueOf(z, scale);
    }
  }
  float Scale(float root_of_n, float alpha) const { return ((beta + root_of_n) / alpha) + l2; }
  float ValueOf(float z, float scale) const {
    return std::abs(z) <= l1 || scale == 0 ? 0 : (std::copysign(l1, z) - z) / scale;
  }
  float ZOf(float value, float scale) const {
    return value == 0 ? 0 : -((value * scale) + std::copysign(l1, value));
  }
  float beta;
  float l1;
  float l2;
};

}  // namespace gradwire::store
