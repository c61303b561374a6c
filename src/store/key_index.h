#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/recycler.h"

namespace gradwire::store {

// Numbers distinct keys from 0, in the order of their first appearance.
class KeyIndex {
 public:
  // Adds the keys that are new, and returns the number of each key in `keys`.
  PooledVector<uint32_t> Insert(std::span<const uint64_t> keys);

  // The distinct keys, indexed by their numbers.
  std::span<const uint64_t> keys() const { return keys_; }

 private:
  static constexpr uint32_t kVacant = UINT32_MAX;

  void Resize(size_t keys);

  PooledVector<uint32_t> slots_;  // A hash table with linear probing, of indices into `keys_`.
  PooledVector<uint64_t> keys_;
  size_t room_ = 0;  // How many keys fit before `slots_` must grow. keys_.size() <= room_.
};

}  // namespace gradwire::store
