#include "table_options.h"

#include "bindings.h"

namespace gradwire::python {
namespace {

// Converts to whatever type it is assigned to.
struct Option {
  template <typename T>
  operator T() const {
    T converted{};
    if (nb::try_cast(value, converted)) return converted;
    throw Error(
        {Code::kInvalidArgument, std::string(name) + " cannot be " + nb::repr(value).c_str()});
  }

  const char* name;
  nb::object value;
};

// The fields of one of the package's dataclasses, or of a dict.
class Fields {
 public:
  explicit Fields(const nb::dict& dict) : dict_(dict) {}
  explicit Fields(nb::handle choice)
      : dict_(nb::cast<nb::dict>(nb::getattr(choice, "__dict__"))),
        kind_(nb::cast<std::string>(nb::getattr(choice, "_kind"))) {}
  Fields(const char* name, const nb::dict& options) : Fields(nb::object(options[name])) {}

  bool Is(std::string_view kind) const { return kind_ == kind; }
  Option operator[](const char* name) const { return {name, dict_[name]}; }

 private:
  nb::dict dict_;
  std::string kind_;
};

Optimizer ToOptimizer(const Fields& f) {
  if (f.Is("sum")) return Sum{};
  if (f.Is("assign")) return Assign{};
  if (f.Is("sgd"))
    return Sgd{f["lr"], f["momentum"], f["dampening"], f["weight_decay"], f["nesterov"]};
  if (f.Is("adagrad")) {
    return Adagrad{f["lr"], f["lr_decay"], f["weight_decay"], f["initial_accumulator_value"],
                   f["eps"]};
  }
  if (f.Is("rowwise_adagrad")) {
    return RowwiseAdagrad{f["lr"], f["weight_decay"], f["initial_accumulator_value"], f["eps"]};
  }
  if (f.Is("adam")) return Adam{f["lr"], f["betas"], f["eps"], f["weight_decay"]};
  if (f.Is("adamw")) return AdamW{f["lr"], f["betas"], f["eps"], f["weight_decay"]};
  if (f.Is("ftrl")) return Ftrl{f["lr"], f["beta"], f["l1"], f["l2"]};
  return CustomOptimizer{f["name"], f["lr"], f["parameters"]};
}

Initializer ToInitializer(const Fields& f) {
  if (f.Is("constant")) return Constant{f["value"]};
  if (f.Is("uniform")) return Uniform{f["low"], f["high"]};
  if (f.Is("normal")) return Normal{f["mean"], f["std"]};
  return Zeros{};
}

Consistency ToConsistency(const Fields& f) {
  if (f.Is("bounded_staleness")) return BoundedStaleness{f["steps"]};
  if (!f.Is("sync")) return Async{};
  if (f["average"].value.is_none()) return Sync{};
  const bool average = f["average"];
  return Sync{average};
}

FloatType ToFloatType(const Option& option) {
  const std::string name = option;
  if (name == "float32") return FloatType::kFloat32;
  if (name == "float16") return FloatType::kFloat16;
  if (name == "bfloat16") return FloatType::kBFloat16;
  throw Error(
      {Code::kInvalidArgument,
       std::string(option.name) + " is float32, float16 or bfloat16, not \"" + name + "\""});
}

EvictBy ToEvictBy(const std::string& name) {
  if (name == "age") return EvictBy::kAge;
  if (name == "frequency") return EvictBy::kFrequency;
  throw Error({Code::kInvalidArgument, "evict_by is age or frequency, not \"" + name + "\""});
}

template <typename Options>
Options WithCommonOptions(Options options, const nb::dict& dict) {
  const Fields f(dict);
  options.optimizer = ToOptimizer({"optimizer", dict});
  options.init = ToInitializer({"init", dict});
  if (!f["seed"].value.is_none()) {
    const uint64_t seed = f["seed"];
    options.seed = seed;
  }
  options.consistency = ToConsistency({"consistency", dict});
  options.wire = ToFloatType(f["wire"]);
  options.check_finite = f["check_finite"];
  return options;
}

}  // namespace

SparseOptions ToSparseOptions(const nb::dict& options) {
  const Fields f(options);
  const int64_t idle_milliseconds = f["evict_idle_time"];
  return WithCommonOptions(
      SparseOptions{.dim = f["dim"],
                    .admit_after = f["admit_after"],
                    .evict_idle_steps = f["evict_idle_steps"],
                    .max_bytes = f["max_bytes"],
                    .evict_at_cap = f["evict_at_cap"],
                    .evict_by = ToEvictBy(f["evict_by"]),
                    .evict_idle_time = std::chrono::milliseconds(idle_milliseconds),
                    .storage = ToFloatType(f["storage"])},
      options);
}

DenseOptions ToDenseOptions(const nb::dict& options) {
  DenseOptions dense{.size = Fields(options)["size"]};
  if (options.contains("shape")) {
    std::vector<uint64_t>& shape = dense.shape.emplace();
    for (const nb::handle extent : options["shape"]) shape.push_back(nb::cast<uint64_t>(extent));
  }
  return WithCommonOptions(dense, options);
}

Tuning ToTuning(nb::handle optimizer, uint64_t adam_steps) {
  return {ToOptimizer(Fields(optimizer)), adam_steps};
}

nb::tuple DescribeTuning(const Tuning& tuning) {
  nb::dict fields;
  const auto describe = [&fields]<typename Rule>(const Rule& rule) {
    if constexpr (requires { rule.lr; }) fields["lr"] = rule.lr;
    if constexpr (requires { rule.eps; }) fields["eps"] = rule.eps;
    if constexpr (requires { rule.lr_decay; }) fields["lr_decay"] = rule.lr_decay;
    if constexpr (requires { rule.weight_decay; }) fields["weight_decay"] = rule.weight_decay;
    if constexpr (requires { rule.betas; }) {
      fields["betas"] = nb::make_tuple(rule.betas[0], rule.betas[1]);
    } else if constexpr (std::is_same_v<Rule, Sgd>) {
      fields["momentum"] = rule.momentum;
      fields["dampening"] = rule.dampening;
      fields["nesterov"] = rule.nesterov;
    } else if constexpr (std::is_same_v<Rule, Ftrl>) {
      fields["beta"] = rule.beta;
      fields["l1"] = rule.l1;
      fields["l2"] = rule.l2;
    }
  };
  std::visit(describe, tuning.optimizer);
  return nb::make_tuple(fields, tuning.adam_steps);
}

}  // namespace gradwire::python
