#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradwire/node.h"
#include "gradwire/table.h"
#include "train/batch.h"
#include "train/cursor.h"
#include "train/factorization_machine.h"
#include "train/options.h"

namespace gradwire::train {

// A worker's view of the model on the servers: the tables "bias", "weights" and "factors".
class Model {
 public:
  Model(Node& node, const Options& options);

  // Pushes the batch's gradient and ends the step with `cursor`, without waiting for either. An
  // empty batch only ends the step.
  void Learn(const Batch& batch, const Cursor& cursor);
  // Waits for the last Learn. The other calls do so first.
  void Settle();

  std::vector<float> Predict(const Batch& batch);
  // A hash of every key and value, whichever servers hold them.
  std::string Digest();

 private:
  struct Rule {
    Optimizer optimizer;
    float push_scale = 1;  // A Sum table has no rate, so the worker applies it.
  };
  static Rule ChooseRule(const Options& options);

  Parameters Pull(const Batch& batch);

  Node& node_;
  Rule rule_;
  DenseTable bias_;
  SparseTable weights_;
  std::optional<SparseTable> factors_;
  std::vector<RequestId> pending_;
};

}  // namespace gradwire::train
