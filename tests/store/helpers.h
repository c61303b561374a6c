#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "base/text.h"
#include "store/isa.h"
#include "store/shard.h"

namespace gradwire::store {

using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;
using KeyList = std::vector<uint64_t>;

inline std::unique_ptr<Shard> NewShard(const Spec& spec, const OptimizerRegistry& optimizers = {}) {
  return Shard::Create(spec, 1, optimizers, NewPagePool()).value();
}

inline std::unique_ptr<Shard> NewShard(const SparseOptions& options) {
  return NewShard(Spec::Sparse("t", options));
}

inline void SetLearningRate(Shard& shard, double lr) {
  shard.Tune(shard.settings().With({&lr, 1}).value());
}

inline Floats Pulled(const Shard& shard, const KeyList& keys) {
  const Spec& spec = shard.spec();
  Floats values(keys.empty() ? 0 : keys.size() * spec.Width(keys[0]));
  shard.Pull(keys, values);
  return values;
}

inline KeyList KeysFrom(uint64_t first, size_t count) {
  KeyList keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

inline void TidyUp(Shard& shard) {
  while (shard.Tidy()) {
  }
}

inline Floats RandomFloats(std::mt19937_64& random, size_t count) {
  Floats floats(count);
  for (float& value : floats) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return floats;
}

inline std::vector<uint32_t> Bits(const Floats& floats) {
  std::vector<uint32_t> bits;
  bits.reserve(floats.size());
  for (const float value : floats) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

inline std::vector<Isa> AvailableIsas() {
  std::vector<Isa> isas = {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512};
  std::erase_if(isas, [](Isa isa) { return isa > BestIsa(); });
  return isas;
}

inline std::unique_ptr<Shard> Restored(const Snapshot& snapshot, Moment now = {}) {
  auto shard = NewShard(snapshot.spec());
  shard->Tune(snapshot.settings());
  shard->Expire(now);
  for (uint64_t cursor = 0; const auto batch = snapshot.Next(cursor);) {
    EXPECT_TRUE(shard->Load(*batch).ok());
  }
  return shard;
}

}  // namespace gradwire::store
