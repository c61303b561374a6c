#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/hash.h"

namespace gradwire::table {

// Numbers distinct keys in the order of their first appearance. Reset keeps its memory.
class KeyIndex {
 public:
  // Forgets every key, in time that grows with `expected_keys`. More keys than that are fine.
  void Reset(size_t expected_keys);

  // The key's number, and whether it is new.
  std::pair<uint32_t, bool> Insert(uint64_t key) {
    if (keys_.size() == room_) [[unlikely]]
      Resize(2 * room_);
    size_t slot = SlotOf(key);
    for (; slots_[slot] != kVacant; slot = (slot + 1) & mask_) {
      if (keys_[slots_[slot]] == key) return {slots_[slot], false};
    }
    slots_[slot] = static_cast<uint32_t>(keys_.size());
    keys_.push_back(key);
    return {slots_[slot], true};
  }

  std::span<const uint64_t> keys() const { return keys_; }

 private:
  static constexpr uint32_t kVacant = UINT32_MAX;

  // Not Mix itself, whose high bits are alike among the keys of one page of a scan.
  size_t SlotOf(uint64_t key) const { return Mix(~key) >> shift_; }
  void Resize(size_t keys);

  std::vector<uint32_t> slots_;
  std::vector<uint64_t> keys_;
  size_t room_ = 0;  // How many keys the slots take.
  size_t mask_ = 0;
  int shift_ = 0;
};

}  // namespace gradwire::table
