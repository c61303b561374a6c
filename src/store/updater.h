// A table's optimizer, applied to a batch of rows at a time.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gradwire/status.h"
#include "store/isa.h"
#include "store/shard.h"

namespace gradwire::store {

struct RowRef {
  float* values;
  float* state;
  const float* gradient;
};

class Updater {
 public:
  // Fails if a custom optimizer is not registered, or refuses its settings.
  static Result<std::unique_ptr<Updater>> Create(const OptimizerSettings& settings,
                                                 const OptimizerRegistry& registry,
                                                 Isa isa = BestIsa());
  virtual ~Updater() = default;

  // How many floats of state a row of `width` values has. They start as zeros.
  virtual size_t StateSize(size_t width) const = 0;
  // Updates the rows in turn, so a row may appear twice.
  virtual void Apply(std::span<const RowRef> rows, size_t width, double lr) const = 0;
};

}  // namespace gradwire::store
