#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace gradwire::store {

// Numbers distinct keys from 0, in the order of their first appearance.
class KeyIndex {
 public:
  // The number of each key.
  std::vector<uint32_t> Insert(std::span<const uint64_t> keys);

  // By number.
  std::span<const uint64_t> keys() const { return keys_; }

 private:
  static constexpr uint32_t kVacant = UINT32_MAX;

  void Resize(size_t keys);

  std::vector<uint32_t> slots_;
  std::vector<uint64_t> keys_;
  size_t room_ = 0;  // How many keys the slots take.
};

}  // namespace gradwire::store
