// The stored name, fields and ranges of each optimizer, initializer and consistency mode: one list
// that validation, writing and reading all follow.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "gradwire/table_options.h"

namespace gradwire::store {

enum class Range : uint8_t { kAny, kNotNegative, kPositive, kBelowOne, kUpToOne };
// The error names the field, its value and the range. This is defined in spec.cc.
Status CheckNumber(std::string_view name, double value, Range range);

// Each list is in the order of its variant's alternatives, or its enum's values.
inline constexpr std::array<std::string_view, std::variant_size_v<Optimizer>> kOptimizerNames = {
    "sum", "assign", "sgd", "adagrad", "rowwise_adagrad", "adam", "adamw", "ftrl", "custom"};
inline constexpr std::array<std::string_view, std::variant_size_v<Initializer>> kInitializerNames =
    {"zeros", "constant", "uniform", "normal"};
inline constexpr std::array<std::string_view, std::variant_size_v<Consistency>> kConsistencyNames =
    {"async", "bounded_staleness", "sync"};
inline constexpr std::array<std::string_view, 3> kFloatNames = {"fp32", "fp16", "bf16"};
inline constexpr std::array<std::string_view, 2> kEvictByNames = {"age", "frequency"};

// Calls visit(name, field, range) for each field of one alternative, which may be const.
template <typename T, typename Visit>
void ForEachField(T& choice, Visit visit) {
  using Choice = std::remove_const_t<T>;
  using enum Range;
  if constexpr (requires { choice.lr; }) {
    visit("lr", choice.lr, std::is_same_v<Choice, Ftrl> ? kPositive : kNotNegative);
  }
  if constexpr (requires { choice.eps; }) visit("eps", choice.eps, kPositive);
  if constexpr (requires { choice.lr_decay; }) visit("lr_decay", choice.lr_decay, kNotNegative);
  if constexpr (requires { choice.weight_decay; }) {
    visit("weight_decay", choice.weight_decay, kNotNegative);
  }
  if constexpr (requires { choice.initial_accumulator_value; }) {
    visit("initial_accumulator_value", choice.initial_accumulator_value, kNotNegative);
  }
  if constexpr (requires { choice.betas; }) {
    visit("beta1", choice.betas[0], kBelowOne);
    visit("beta2", choice.betas[1], kBelowOne);
  } else if constexpr (std::is_same_v<Choice, Sgd>) {
    visit("momentum", choice.momentum, kNotNegative);
    visit("dampening", choice.dampening, kUpToOne);
    visit("nesterov", choice.nesterov, kAny);
  } else if constexpr (std::is_same_v<Choice, Ftrl>) {
    visit("beta", choice.beta, kNotNegative);
    visit("l1", choice.l1, kNotNegative);
    visit("l2", choice.l2, kNotNegative);
  } else if constexpr (std::is_same_v<Choice, CustomOptimizer>) {
    visit("name", choice.name, kAny);
    visit("parameters", choice.parameters, kAny);
  } else if constexpr (std::is_same_v<Choice, Constant>) {
    visit("value", choice.value, kAny);
  } else if constexpr (std::is_same_v<Choice, Uniform>) {
    visit("low", choice.low, kAny);
    visit("high", choice.high, kAny);
  } else if constexpr (std::is_same_v<Choice, Normal>) {
    visit("mean", choice.mean, kAny);
    visit("std", choice.std, kNotNegative);
  } else if constexpr (std::is_same_v<Choice, BoundedStaleness>) {
    visit("steps", choice.steps, kAny);
  } else if constexpr (std::is_same_v<Choice, Sync>) {
    visit("average", choice.average, kAny);
  }
}

}  // namespace gradwire::store
