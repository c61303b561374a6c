#include "store/updater.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "store/floats.h"
#include "store/kernels.h"

namespace gradwire::store {
namespace {

template <typename Kernel>
class KernelUpdater final : public Updater {
 public:
  KernelUpdater(const Kernel& kernel, Isa isa) : kernel_(kernel), isa_(isa) {}

  size_t StateSize(size_t width) const override { return kernel_.StateSize(width); }

  void Apply(std::span<const RowRef> rows, size_t width, double lr) const override {
    // A copy of the kernel cannot alias the rows, so its settings stay in registers.
    const auto update = [kernel = kernel_, rows, lr](size_t floats) {
      std::span<const RowRef> left = rows;
      if constexpr (requires { Kernel::kTogether; }) {
        for (; kernel.UpdatesTogether() && left.size() >= Kernel::kTogether;
             left = left.subspan(Kernel::kTogether)) {
          // The lane has asked for these rows already, but too many at once for the nearest cache.
          for (size_t i = kRowsAhead; i < std::min(kRowsAhead + Kernel::kTogether, left.size());
               ++i)
            FetchRow(left[i].values, floats + kernel.StateSize(floats));
          kernel.UpdateTogether(left.data(), floats, lr);
        }
      }
      for (const RowRef& row : left) kernel.Update(row.values, row.state, row.gradient, floats, lr);
    };
    if (width == 1) {
      update(1);
    } else {
      Vectorized(isa_, [update, width] { update(width); });
    }
  }

 private:
  Kernel kernel_;
  Isa isa_;
};

class CustomUpdater final : public Updater {
 public:
  explicit CustomUpdater(std::unique_ptr<UpdateRule> rule) : rule_(std::move(rule)) {}

  size_t StateSize(size_t width) const override { return rule_->StateSize(width); }

  void Apply(std::span<const RowRef> rows, size_t width, double lr) const override {
    const size_t state_size = StateSize(width);
    for (const RowRef& row : rows) {
      rule_->Update({row.values, width}, {row.state, state_size}, {row.gradient, width},
                    static_cast<float>(lr));
    }
  }

 private:
  std::unique_ptr<UpdateRule> rule_;
};

struct UpdaterMaker {
  using Made = Result<std::unique_ptr<Updater>>;

  static float F(double setting) { return static_cast<float>(setting); }
  template <typename Kernel>
  Made With(const Kernel& kernel) const {
    return std::make_unique<KernelUpdater<Kernel>>(kernel, isa);
  }

  Made operator()(const Sum& /*o*/) const { return With(SumKernel{}); }
  Made operator()(const Assign& /*o*/) const { return With(AssignKernel{}); }
  Made operator()(const Sgd& o) const {
    const MomentumKernel momentum{F(o.momentum), F(o.dampening), F(o.weight_decay), o.nesterov};
    if (o.momentum != 0) return With(momentum);
    if (!settings->keeps_velocities()) return With(SgdKernel{F(o.weight_decay)});
    return With(RestingMomentumKernel{{F(o.weight_decay)}, momentum});
  }
  Made operator()(const Adagrad& o) const {
    return With(AdagradKernel{o.lr_decay, F(o.weight_decay), F(o.initial_accumulator_value),
                              F(o.eps), static_cast<float>(settings->tuning().adam_steps)});
  }
  Made operator()(const RowwiseAdagrad& o) const {
    return With(RowwiseAdagradKernel{F(o.weight_decay), F(o.initial_accumulator_value), F(o.eps)});
  }
  Made operator()(const Adam& o) const {
    return With(AdamKernel(o.betas, o.eps, o.weight_decay, 0, settings->tuning().adam_steps));
  }
  Made operator()(const AdamW& o) const {
    return With(AdamKernel(o.betas, o.eps, 0, o.weight_decay, 0));
  }
  Made operator()(const Ftrl& o) const { return With(FtrlKernel{F(o.beta), F(o.l1), F(o.l2)}); }

  Made operator()(const CustomOptimizer& custom) const {
    const std::string what = "the optimizer " + Quote(custom.name);
    const auto found = registry->find(custom.name);
    if (found == registry->end() || !found->second) {
      return Fail(Code::kNotFound, what,
                  " is not registered; every server must register it (this one has ",
                  registry->empty() ? "none" : Join(std::views::keys(*registry)), ")");
    }
    auto rule = found->second(custom);
    if (!rule.ok()) return rule.status().WithContext(what);
    if (*rule == nullptr) return Fail(Code::kInvalidArgument, what, " made no UpdateRule");
    return std::make_unique<CustomUpdater>(std::move(*rule));
  }

  const OptimizerSettings* settings;
  const OptimizerRegistry* registry;
  Isa isa;
};

}  // namespace

Result<std::unique_ptr<Updater>> Updater::Create(const OptimizerSettings& settings,
                                                 const OptimizerRegistry& registry, Isa isa) {
  return std::visit(UpdaterMaker{&settings, &registry, isa}, settings.tuning().optimizer);
}

}  // namespace gradwire::store
