#include "table/key_index.h"

#include <algorithm>
#include <bit>

namespace gradwire::table {

void KeyIndex::Reset(size_t expected_keys) {
  keys_.clear();
  Resize(expected_keys);
}

void KeyIndex::Resize(size_t keys) {
  // A collision costs a mispredicted branch, so a set that fits the cache is kept nearly empty.
  constexpr size_t kCachedKeys = 8192;
  room_ = std::bit_ceil(std::max<size_t>(keys, 8));
  slots_.assign(room_ * (room_ <= kCachedKeys ? 8 : 2), kVacant);
  mask_ = slots_.size() - 1;
  shift_ = std::countl_zero(mask_);
  for (uint32_t number = 0; number < keys_.size(); ++number) {
    size_t slot = SlotOf(keys_[number]);
    while (slots_[slot] != kVacant) slot = (slot + 1) & mask_;
    slots_[slot] = number;
  }
}

}  // namespace gradwire::table
