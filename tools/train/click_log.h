#pragma once

#include <cstdint>
#include <memory>

#include "train/dataset.h"

namespace gradwire::train {

// Generated clicks. A row has one id from each field, drawn by Zipf's law, and a label drawn from a
// logistic model of those ids. Like a real log, it brings new rows in every epoch.
class ClickLog final : public Dataset {
 public:
  static constexpr uint64_t kFields = 16;
  static constexpr uint64_t kIdsPerField = 1'000'000;

  // Logs of one seed share their model, and those of different parts share no rows.
  enum class Part : uint8_t { kTrain, kTest };
  ClickLog(uint64_t seed, Part part, uint64_t rows) : seed_(seed), part_(part), rows_(rows) {}

  Survey Check(Share share) const override;
  std::unique_ptr<ExampleStream> Read(Share share, uint64_t epoch) const override;

  // The generating model's log odds of a click.
  float TrueLogit(const Example& example) const;

 private:
  class Stream;

  uint64_t seed_;
  Part part_;
  uint64_t rows_;
};

}  // namespace gradwire::train
