#pragma once

#include <memory>
#include <vector>

#include "train/dataset.h"
#include "train/random.h"

namespace gradwire::train {

// The examples of another stream, each drawn at random from a bounded window of those to come.
class ShuffledStream final : public ExampleStream {
 public:
  ShuffledStream(std::unique_ptr<ExampleStream> source, Random random);

  bool Next(Example& example) override;

 private:
  std::unique_ptr<ExampleStream> source_;
  Random random_;
  std::vector<Example> window_;
};

}  // namespace gradwire::train
