// What worker 0 prints.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "train/metrics.h"

namespace gradwire::train {

struct Report {
  Metrics metrics;
  std::optional<double> generator_auc;  // Of the model behind generated data.
  uint64_t rows = 0;
  uint64_t epochs = 0;
  double examples_per_second = 0;
  std::string model_digest;

  std::string ToJson() const;
  std::string ToText() const;
};

// Measures the speed of training, and shows it on a line of standard error if asked to.
class Progress {
 public:
  // Amounts of training are in epochs, of `rows` examples each.
  Progress(bool shown, uint64_t rows, double start, uint64_t goal);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // Erases the line.

  void Reach(double done);
  double ExamplesPerSecond() const;

 private:
  using Clock = std::chrono::steady_clock;

  bool shown_;
  uint64_t rows_;
  double start_;
  double done_;
  uint64_t goal_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point next_draw_ = began_;
};

}  // namespace gradwire::train
