// The settings of a table's optimizer, which may change while it trains.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "gradwire/optimizer.h"
#include "gradwire/status.h"

namespace gradwire::store {

// Settings travel as numbers: the learning rate, the optimizer's other numeric fields in the order
// of ForEachField, adam_steps, and whether rows keep velocities. A rate alone is one number.
class OptimizerSettings {
 public:
  // Makes the settings of a table that has just been created.
  OptimizerSettings(Optimizer opened);  // NOLINT(google-explicit-constructor)

  const Tuning& tuning() const { return tuning_; }
  // The rate is 0 for Sum and Assign.
  double learning_rate() const { return learning_rate_; }
  // Once SGD has had a momentum above 0, rows keep their velocities for any later momentum.
  bool keeps_velocities() const { return keeps_velocities_; }

  std::vector<double> Numbers() const;
  // The stored name of each number.
  std::vector<std::string_view> Names() const;
  // Returns these settings changed to `numbers`. Gives kInvalidArgument for a number out of range,
  // or for a change that the rows' state forbids.
  Result<OptimizerSettings> With(std::span<const double> numbers) const;
  // Returns the numbers that stand for `wanted`, or the reason why the table cannot take them.
  Result<std::vector<double>> NumbersFor(const Tuning& wanted) const;

 private:
  Tuning tuning_;
  double learning_rate_ = 0;
  bool keeps_velocities_ = false;
};

}  // namespace gradwire::store
