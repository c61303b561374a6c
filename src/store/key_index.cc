#include "store/key_index.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "store/isa.h"

namespace gradwire::store {
namespace {

// Hashes ~key, because the keys of one page of a scan share the high bits of Mix(key).
uint32_t SlotOf(uint64_t key, uint64_t mask) {
  return static_cast<uint32_t>(Mix(~key) >> std::countl_zero(mask));
}

}  // namespace

PooledVector<uint32_t> KeyIndex::Insert(std::span<const uint64_t> keys) {
  auto count = static_cast<uint32_t>(keys_.size());
  if (count + keys.size() > room_) Resize(count + keys.size());
  const uint64_t mask = slots_.size() - 1;
  // Hashing has a pass of its own. On some hosts no load may pass a store whose address is unknown,
  // so in a single loop each key would wait for the hash of the key before it.
  PooledVector<uint32_t> numbers(keys.size());
  Vectorized(BestIsa(), [keys, mask, out = numbers.data()] {
    for (size_t i = 0; i < keys.size(); ++i) out[i] = SlotOf(keys[i], mask);
  });

  keys_.resize(count + keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    uint64_t slot = numbers[i];
    while (slots_[slot] != kVacant && keys_[slots_[slot]] != keys[i]) slot = (slot + 1) & mask;
    if (slots_[slot] == kVacant) {
      keys_[count] = keys[i];
      slots_[slot] = count++;
    }
    numbers[i] = slots_[slot];
  }
  keys_.resize(count);
  return numbers;
}

void KeyIndex::Resize(size_t keys) {
  // A collision costs a mispredicted branch, so a set that fits the cache is kept nearly empty.
  constexpr size_t kCachedKeys = 8192;
  room_ = std::bit_ceil(std::max<size_t>(keys, 8));
  slots_.assign(room_ * (room_ <= kCachedKeys ? 8 : 2), kVacant);
  const uint64_t mask = slots_.size() - 1;
  for (uint32_t number = 0; number < keys_.size(); ++number) {
    uint64_t slot = SlotOf(keys_[number], mask);
    while (slots_[slot] != kVacant) slot = (slot + 1) & mask;
    slots_[slot] = number;
  }
}

}  // namespace gradwire::store
