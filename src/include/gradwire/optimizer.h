// How a server turns a gradient into a change of a row. Formulas, names and defaults are PyTorch's
// where it has them. A sparse row counts its own steps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "gradwire/status.h"

namespace gradwire {

// value += gradient
struct Sum {};

// value = gradient
struct Assign {};

struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

// Adagrad with one accumulator a row, fed the mean squared gradient. For sparse tables only.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

// FTRL-Proximal; `lr` is the paper's alpha.
struct Ftrl {
  double lr = 0.1;
  double beta = 1;
  double l1 = 0;
  double l2 = 0;
};

// An UpdateRule that every server has registered under `name`.
struct CustomOptimizer {
  std::string name;
  double lr = 1e-3;
  std::map<std::string, double> parameters;
};

using Optimizer =
    std::variant<Sum, Assign, Sgd, Adagrad, RowwiseAdagrad, Adam, AdamW, Ftrl, CustomOptimizer>;

// The settings that a table's optimizer has at one time.
struct Tuning {
  Optimizer optimizer;
  // If this is not 0, Adam works as PyTorch's SparseAdam: all rows share one count of steps, which
  // is the highest `adam_steps` so far, `eps` is added before the bias is corrected, and a gradient
  // of -0 leaves its value alone. Adagrad's lr_decay counts at least this many steps for each row.
  uint64_t adam_steps = 0;
};

// A user's optimizer. Replicas run it separately, so it must depend on its arguments alone. A row
// of a dense table is one of its chunks. It runs on a server's table thread, so it must not block
// or call the node; an exception fails the push.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;
  // How many floats of state a row of `width` values needs. They start as zeros.
  virtual size_t StateSize(size_t width) const = 0;
  virtual void Update(std::span<float> values, std::span<float> state,
                      std::span<const float> gradient, float lr) const = 0;
};

// May be called on several threads at once. Its error is what opening the table gives.
using UpdateRuleFactory =
    std::function<Result<std::unique_ptr<UpdateRule>>(const CustomOptimizer& settings)>;

}  // namespace gradwire
