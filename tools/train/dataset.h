#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

namespace gradwire::train {

struct Feature {
  uint64_t index = 0;
  float value = 0;

  friend auto operator<=>(const Feature&, const Feature&) = default;
};

struct Example {
  bool positive = false;
  std::vector<Feature> features;  // Each index at most once.
};

class ExampleStream {
 public:
  virtual ~ExampleStream() = default;
  // Overwrites `example` with the next one, or returns false from the end on.
  virtual bool Next(Example& example) = 0;
};

// The rows whose number leaves `rank` when divided by `workers`. Dealing rows rather than bytes
// gives every worker the same rows however a file is spaced, commented or compressed.
struct Share {
  uint64_t rank = 0;
  uint64_t workers = 1;
};

struct Survey {
  uint64_t rows = 0;  // In all shares. It is not 0.
  // The share's part of the data's identity. The sum over all shares, however many there are,
  // depends only on the rows and their order. Checkpoints store that sum, so it must not change.
  uint64_t digest = 0;
};

// Rows that can be streamed any number of times.
class Dataset {
 public:
  virtual ~Dataset() = default;
  // Refuses a bad row in `share`.
  virtual Survey Check(Share share) const = 0;
  // The stream may refer to this dataset.
  virtual std::unique_ptr<ExampleStream> Read(Share share, uint64_t epoch) const = 0;
};

}  // namespace gradwire::train
