#pragma once

#include <cstdint>
#include <vector>

#include "bench/client.h"
#include "bench/row_chooser.h"
#include "bench/row_model.h"

namespace gradwire::bench {

// Drives a sparse table, and knows what each of its rows must hold. Every worker has one, and
// all of them construct it and call Check together.
class RowLoad {
 public:
  // Creates the rows, with values that differ from row to row.
  RowLoad(Client& client, const Trial& trial);

  // Pulls kRowsPerStep randomly chosen rows, then pushes gradients for them. Returns the seconds
  // that those two calls took.
  double Step();
  // Throws unless an even sample of the rows holds what the pushes so far give.
  void Check();

 private:
  void SetGradient(std::vector<float>& gradients, size_t place, int multiple) const;
  size_t ChosenRow(uint64_t worker, uint64_t step, size_t place) const;
  void CheckRows(const std::vector<std::vector<double>>& steps_by_worker);

  Client* client_;
  SparseOptions options_;
  size_t rows_;
  RowChooser chooser_;
  uint64_t steps_ = 0;
  std::vector<uint64_t> keys_;
  std::vector<float> gradients_;
  std::vector<float> pulled_;
};

}  // namespace gradwire::bench
