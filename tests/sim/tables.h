// The tables that the simulated programs use, and what a job or a checkpoint has in them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/manifest.h"
#include "sim/worker.h"

namespace gradwire::sim {

// Asynchronous sums, sparse and dense. Each push adds one to keys that no other push has, so the
// rows say what became of every push.
const store::Spec& Counts(bool dense);
Keys KeysOfPush(uint64_t push, bool dense);

// The synchronous model has a sparse and a dense half.
inline constexpr float kLearningRate = 0.3F;
const store::Spec& Weights(bool dense);
const Keys& KeysOfWeights(bool dense);

// A sum of bounded staleness, in which each worker marks each of its steps.
store::Spec Marks(uint32_t staleness);

// A synchronous table with a cap, and more keys than fit under it.
const store::Spec& Capped();
const Keys& Flood();

// Says which tables a program opens besides the sparse Counts.
struct Tables {
  std::vector<store::Spec> Specs() const;
  store::Spec SparseWeights() const;

  bool dense = false;        // It opens the dense Counts, and the dense half of any Weights.
  bool synchronous = false;  // It opens the Weights.
  uint32_t staleness = 0;    // It opens the Marks, unless this is 0.
  bool capped = false;
  FloatType storage = FloatType::kFloat32;  // That of the sparse Weights.
  // A table whose rows come and go. No model says what it holds, but its copies must agree.
  std::optional<store::Spec> churn;
};

struct Contents {
  // A row that is absent reads as zero.
  float At(const store::Spec& spec, uint64_t key) const;
  Floats At(const store::Spec& spec, const Keys& keys) const;
  void Add(const store::Spec& spec, const store::RowBatch& batch);

  std::map<std::pair<uint64_t, uint64_t>, float> rows;  // The nonzero rows, by table and key.
  checkpoint::Manifest manifest;                        // It is set only for a checkpoint.
};

}  // namespace gradwire::sim
