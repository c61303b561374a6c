#include "bench/row_load.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "bench/timing.h"

namespace gradwire::bench {
namespace {

// Every gradient is a whole multiple of (1, 2, ... dim).
int FirstMultiple(size_t row) { return static_cast<int>(row % 1021) + 1; }
// These cancel on average, so that even the most popular row stays small enough to be exact.
int StepMultiple(size_t place) { return std::array{1, -2, -1, 2}[place % 4]; }

}  // namespace

RowLoad::RowLoad(Client& client, const Trial& trial)
    : client_(&client),
      options_(OptionsOf(trial.setup.rows)),
      rows_(trial.size),
      chooser_(trial.size, trial.zipf),
      keys_(kRowsPerStep),
      gradients_(kRowsPerStep * options_.dim),
      pulled_(kRowsPerStep * options_.dim) {
  std::vector<uint64_t> keys;
  std::vector<float> values;
  for (size_t first = client.rank() * kRowsPerFill; first < rows_;
       first += trial.setup.workers * kRowsPerFill) {
    keys.resize(std::min(kRowsPerFill, rows_ - first));
    values.resize(keys.size() * options_.dim);
    for (size_t place = 0; place < keys.size(); ++place) {
      keys[place] = Scramble(first + place);
      SetGradient(values, place, FirstMultiple(first + place));
    }
    client.PushRows(keys, values);
  }
  client.Gather({});
  for (size_t place = 0; place < kRowsPerStep; ++place) {
    SetGradient(gradients_, place, StepMultiple(place));
  }
}

void RowLoad::SetGradient(std::vector<float>& gradients, size_t place, int multiple) const {
  for (size_t j = 0; j < options_.dim; ++j) {
    gradients[place * options_.dim + j] = static_cast<float>(multiple * static_cast<int>(j + 1));
  }
}

double RowLoad::Step() {
  const int worker = client_->rank();
  for (size_t place = 0; place < kRowsPerStep; ++place) {
    keys_[place] = Scramble(ChosenRow(worker, steps_, place));
  }
  ++steps_;
  return SecondsFor([&] {
    client_->PullRows(keys_, pulled_);
    client_->PushRows(keys_, gradients_);
  });
}

void RowLoad::Check() {
  const auto steps_by_worker = client_->Gather({static_cast<double>(steps_)});
  if (client_->rank() == 0) CheckRows(steps_by_worker);
  client_->Gather({});
}

void RowLoad::CheckRows(const std::vector<std::vector<double>>& steps_by_worker) {
  // Replaying the steps here keeps the bookkeeping out of the caches while they are timed.
  const size_t stride = rows_ / (1 << 19) + 1;
  std::vector<RowModel> models((rows_ - 1) / stride + 1);
  for (size_t i = 0; i < models.size(); ++i) models[i].Update(options_, FirstMultiple(i * stride));
  std::map<size_t, int> multiples;  // A step sums the gradients of a row that it chose twice.
  for (size_t worker = 0; worker < steps_by_worker.size(); ++worker) {
    const auto steps = static_cast<uint64_t>(steps_by_worker[worker][0]);
    for (uint64_t step = 0; step < steps; ++step) {
      for (size_t place = 0; place < kRowsPerStep; ++place) {
        const size_t row = ChosenRow(worker, step, place);
        if (row % stride == 0) multiples[row / stride] += StepMultiple(place);
      }
      for (const auto& [i, multiple] : std::exchange(multiples, {}))
        models[i].Update(options_, multiple);
    }
  }
  for (size_t first = 0; first < models.size(); first += kRowsPerStep) {
    const size_t count = std::min(kRowsPerStep, models.size() - first);
    for (size_t place = 0; place < count; ++place) {
      keys_[place] = Scramble((first + place) * stride);
    }
    client_->PullRows(std::span(keys_).first(count),
                      std::span(pulled_).first(count * options_.dim));
    for (size_t place = 0; place < count; ++place) {
      if (!models[first + place].Matches(
              options_, std::span(pulled_).subspan(place * options_.dim, options_.dim))) {
        throw std::runtime_error("the row of key " + std::to_string(keys_[place]) + " is wrong");
      }
    }
  }
}

size_t RowLoad::ChosenRow(uint64_t worker, uint64_t step, size_t place) const {
  return chooser_((worker << 48) + step * kRowsPerStep + place);
}

}  // namespace gradwire::bench
