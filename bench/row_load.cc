#include "bench/row_load.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "bench/timing.h"

namespace gradwire::bench {
namespace {

// Every gradient is a whole multiple of (1, 2, ... kRowFloats), so one integer describes a row.
uint32_t FirstMultiple(size_t row) { return row % 1021 + 1; }
uint32_t StepMultiple(size_t place) { return place % 3 + 1; }

void SetGradient(std::vector<float>& gradients, size_t place, uint32_t multiple) {
  for (size_t j = 0; j < kRowFloats; ++j) {
    gradients[place * kRowFloats + j] = static_cast<float>(multiple * (j + 1));
  }
}

}  // namespace

RowLoad::RowLoad(Client& client, size_t rows)
    : client_(&client),
      rows_(rows),
      keys_(kRowsPerStep),
      gradients_(kRowsPerStep * kRowFloats),
      pulled_(kRowsPerStep * kRowFloats) {
  for (size_t first = 0; first < rows; first += kRowsPerStep) {
    const size_t count = std::min(kRowsPerStep, rows - first);
    for (size_t place = 0; place < count; ++place) {
      keys_[place] = Scramble(first + place);
      SetGradient(gradients_, place, FirstMultiple(first + place));
    }
    client.PushRows(std::span(keys_).first(count), std::span(gradients_).first(count * kRowFloats));
  }
  for (size_t place = 0; place < kRowsPerStep; ++place) {
    SetGradient(gradients_, place, StepMultiple(place));
  }
}

double RowLoad::Step() {
  for (size_t place = 0; place < kRowsPerStep; ++place) {
    keys_[place] = Scramble(ChosenRow(steps_, place));
  }
  ++steps_;
  return SecondsFor([&] {
    client_->PullRows(keys_, pulled_);
    client_->PushRows(keys_, gradients_);
  });
}

void RowLoad::Check() {
  // Replaying the steps here keeps the bookkeeping out of the caches while they are timed.
  const size_t stride = rows_ / (1 << 19) + 1;
  std::vector<uint32_t> multiples((rows_ - 1) / stride + 1);
  for (uint64_t step = 0; step < steps_; ++step) {
    for (size_t place = 0; place < kRowsPerStep; ++place) {
      const size_t row = ChosenRow(step, place);
      if (row % stride == 0) multiples[row / stride] += StepMultiple(place);
    }
  }
  std::vector<float> total(kRowFloats);
  for (size_t first = 0; first < multiples.size(); first += kRowsPerStep) {
    const size_t count = std::min(kRowsPerStep, multiples.size() - first);
    for (size_t place = 0; place < count; ++place) {
      keys_[place] = Scramble((first + place) * stride);
    }
    client_->PullRows(std::span(keys_).first(count), std::span(pulled_).first(count * kRowFloats));
    for (size_t place = 0; place < count; ++place) {
      SetGradient(total, 0, FirstMultiple((first + place) * stride) + multiples[first + place]);
      if (!std::equal(total.begin(), total.end(), &pulled_[place * kRowFloats],
                      [](float gradient, float value) { return value == -kSgdRate * gradient; })) {
        throw std::runtime_error("the row of key " + std::to_string(keys_[place]) + " is wrong");
      }
    }
  }
}

size_t RowLoad::ChosenRow(uint64_t step, size_t place) const {
  return (Scramble(~(step * kRowsPerStep + place)) >> 32) * rows_ >> 32;
}

}  // namespace gradwire::bench
