#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/optimizer.h"
#include "gradwire/status.h"
#include "gradwire/table_options.h"

namespace gradwire::train {

// The command line. docs/trainer.md describes each flag.
struct Options {
  std::string train;  // Both empty: a generated click log.
  std::string test;
  uint64_t generated_rows = 100'000;

  std::string model = "lr";
  uint32_t factors = 8;
  FloatType storage = FloatType::kFloat32;
  std::string optimizer = "adagrad";
  std::optional<double> lr;
  Consistency consistency;
  uint64_t epochs = 10;
  uint64_t batch = 128;
  uint64_t seed = 0;

  std::string save;
  std::string restore;
  bool json = false;
};

// "async", "sync" or "ssp:N".
Result<Consistency> ParseConsistency(std::string_view text);

struct OptimizerChoice {
  std::string_view name;
  double default_lr;
  Optimizer (*make)(double lr);
};

// What --optimizer offers.
std::vector<OptimizerChoice> OptimizerChoices();

}  // namespace gradwire::train
