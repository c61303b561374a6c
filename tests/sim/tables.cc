#include "sim/tables.h"

#include <numeric>

namespace gradwire::sim {
namespace {

constexpr uint64_t kChunk = store::Spec::kMinChunkFloats;

}  // namespace

const store::Spec& Counts(bool dense) {
  static const store::Spec sparse_spec = store::Spec::Sparse("counts", {});
  static const store::Spec dense_spec = store::Spec::Dense("dense counts", {.size = 2 * kChunk});
  return dense ? dense_spec : sparse_spec;
}

Keys KeysOfPush(uint64_t push, bool dense) {
  Require(push < kChunk, "the dense counts have no room for push ", push);
  return dense ? Keys{push, kChunk + push} : Keys{3 * push, 3 * push + 1, 3 * push + 2};
}

const store::Spec& Weights(bool dense) {
  static const store::Spec sparse_spec = store::Spec::Sparse(
      "weights", {.optimizer = Sgd{.lr = kLearningRate}, .consistency = Sync()});
  static const store::Spec dense_spec = store::Spec::Dense(
      "dense weights",
      {.size = kChunk + 6, .optimizer = Sgd{.lr = kLearningRate}, .consistency = Sync()});
  return dense ? dense_spec : sparse_spec;
}

const Keys& KeysOfWeights(bool dense) {
  static const Keys sparse_keys = {0, 1, 2, 3, 4, 5};
  static const Keys dense_keys = {0, kChunk - 1, kChunk, kChunk + 5};
  return dense ? dense_keys : sparse_keys;
}

store::Spec Marks(uint32_t staleness) {
  return store::Spec::Sparse("marks", {.consistency = BoundedStaleness{staleness}});
}

const store::Spec& Capped() {
  static const store::Spec spec =
      store::Spec::Sparse("capped", {.consistency = Sync(), .max_bytes = 2048});
  return spec;
}

const Keys& Flood() {
  static const Keys keys = [] {
    Keys all(400);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }();
  return keys;
}

std::vector<store::Spec> Tables::Specs() const {
  std::vector<store::Spec> specs = {Counts(false)};
  if (dense) specs.push_back(Counts(true));
  if (synchronous) specs.push_back(SparseWeights());
  if (synchronous && dense) specs.push_back(Weights(true));
  if (staleness > 0) specs.push_back(Marks(staleness));
  if (capped) specs.push_back(Capped());
  if (churn) specs.push_back(*churn);
  return specs;
}

store::Spec Tables::SparseWeights() const {
  store::Spec spec = Weights(false);
  spec.options.storage = storage;
  return spec;
}

float Contents::At(const store::Spec& spec, uint64_t key) const {
  const auto found = rows.find({spec.id, key});
  return found != rows.end() ? found->second : 0;
}

Floats Contents::At(const store::Spec& spec, const Keys& keys) const {
  Floats values;
  for (const uint64_t key : keys) values.push_back(At(spec, key));
  return values;
}

void Contents::Add(const store::Spec& spec, const store::RowBatch& batch) {
  if (!batch.sightings.empty()) return;
  size_t next = 0;
  for (const uint64_t key : batch.keys) {
    for (uint64_t i = 0; i < spec.Width(key); ++i) {
      const float value = batch.values.at(next++);
      if (value != 0) rows[{spec.id, key * spec.options.dim + i}] = value;
    }
  }
}

}  // namespace gradwire::sim
