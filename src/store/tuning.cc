#include "store/tuning.h"

#include <algorithm>

#include "base/text.h"
#include "store/spec_fields.h"

namespace gradwire::store {
namespace {

constexpr double kMostAdamSteps = 0x1p53;

// Calls visit(name, field, range) for each number or flag of the optimizer, apart from its rate.
template <typename SomeOptimizer, typename Visit>
void ForEachSetting(SomeOptimizer& optimizer, Visit visit) {
  const auto numeric = [&]<typename T>(std::string_view name, T& field, Range range) {
    if constexpr (std::is_arithmetic_v<T>) {
      if (name != "lr") visit(name, field, range);
    }
  };
  std::visit([&](auto& choice) { ForEachField(choice, numeric); }, optimizer);
}

bool HasMomentum(const Optimizer& optimizer) {
  const auto* sgd = std::get_if<Sgd>(&optimizer);
  return sgd != nullptr && sgd->momentum != 0;
}

// Refuses a change that the rows' state cannot follow. A row has a count of steps only under
// dampening or lr_decay, and Adagrad's stored sums leave out the initial accumulator value.
Status CheckChange(std::string_view name, double from, double to) {
  const bool counts = name == "dampening" || name == "lr_decay";
  if (counts ? (from == 0) == (to == 0) : name != "initial_accumulator_value" || from == to)
    return {};
  return Fail(Code::kInvalidArgument, name, " cannot change from ", from, " to ", to,
              " while a table trains; open the table with the new value");
}

}  // namespace

OptimizerSettings::OptimizerSettings(Optimizer opened)
    : tuning_{std::move(opened)}, keeps_velocities_(HasMomentum(tuning_.optimizer)) {
  const auto take_rate = [this](const auto& optimizer) {
    if constexpr (requires { optimizer.lr; }) learning_rate_ = optimizer.lr;
  };
  std::visit(take_rate, tuning_.optimizer);
}

std::vector<double> OptimizerSettings::Numbers() const {
  std::vector<double> numbers = {learning_rate_};
  ForEachSetting(tuning_.optimizer,
                 [&](std::string_view, double field, Range) { numbers.push_back(field); });
  numbers.push_back(static_cast<double>(tuning_.adam_steps));
  numbers.push_back(keeps_velocities_ ? 1 : 0);
  return numbers;
}

std::vector<std::string_view> OptimizerSettings::Names() const {
  std::vector<std::string_view> names = {"lr"};
  ForEachSetting(tuning_.optimizer,
                 [&](std::string_view name, double, Range) { names.push_back(name); });
  names.insert(names.end(), {"adam_steps", "velocities"});
  return names;
}

Result<OptimizerSettings> OptimizerSettings::With(std::span<const double> numbers) const {
  size_t whole = 3;
  ForEachSetting(tuning_.optimizer, [&](std::string_view, double, Range) { ++whole; });
  if (numbers.size() != 1 && numbers.size() != whole)
    return Status(Code::kInvalidArgument, "the settings are those of another optimizer");
  GW_RETURN_IF_ERROR(CheckNumber("a learning rate", numbers[0], Range::kNotNegative));
  OptimizerSettings next = *this;
  next.learning_rate_ = numbers[0];
  const auto give_rate = [&](auto& optimizer) {
    if constexpr (requires { optimizer.lr; }) optimizer.lr = numbers[0];
  };
  std::visit(give_rate, next.tuning_.optimizer);
  if (numbers.size() == 1) return next;

  Status first;
  size_t index = 1;
  ForEachSetting(next.tuning_.optimizer,
                 [&]<typename T>(std::string_view name, T& field, Range range) {
                   const double number = numbers[index++];
                   if (first.ok()) first = CheckNumber(name, number, range);
                   if (first.ok()) first = CheckChange(name, field, number);
                   field = static_cast<T>(number);
                 });
  GW_RETURN_IF_ERROR(first);
  const double steps = numbers[index];
  const bool counts = std::holds_alternative<Adam>(tuning_.optimizer) ||
                      std::holds_alternative<Adagrad>(tuning_.optimizer);
  if (const bool in_range = steps >= 0 && steps <= (counts ? kMostAdamSteps : 0); !in_range)
    return Status(Code::kInvalidArgument, "adam_steps is for Adam and Adagrad, from 0 to 2^53");
  next.tuning_.adam_steps =
      steps == 0 ? 0 : std::max(tuning_.adam_steps, static_cast<uint64_t>(steps));
  next.keeps_velocities_ |= HasMomentum(next.tuning_.optimizer) ||
                            (numbers.back() != 0 && std::holds_alternative<Sgd>(tuning_.optimizer));
  return next;
}

Result<std::vector<double>> OptimizerSettings::NumbersFor(const Tuning& wanted) const {
  if (wanted.optimizer.index() != tuning_.optimizer.index()) {
    return Fail(Code::kInvalidArgument, "its optimizer is ",
                kOptimizerNames[tuning_.optimizer.index()], ", and cannot become ",
                kOptimizerNames[wanted.optimizer.index()], "; drop the table, or open another");
  }
  if (const auto* custom = std::get_if<CustomOptimizer>(&wanted.optimizer)) {
    const auto& own = std::get<CustomOptimizer>(tuning_.optimizer);
    if (custom->name != own.name || custom->parameters != own.parameters)
      return Status(Code::kInvalidArgument, "only the rate of a custom optimizer can change");
  }
  OptimizerSettings described(wanted.optimizer);
  described.tuning_.adam_steps = wanted.adam_steps;
  std::vector<double> numbers = described.Numbers();
  GW_RETURN_IF_ERROR(With(numbers));
  return numbers;
}

}  // namespace gradwire::store
