#include "store/key_index.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "store/isa.h"

namespace gradwire::store {
namespace {

constexpr size_t kKeysAhead = 16;

// Hashes ~key, because the keys of one page of a scan share the high bits of Mix(key).
uint32_t SlotOf(uint64_t key, uint64_t mask) {
  return static_cast<uint32_t>(Mix(~key) >> std::countl_zero(mask));
}

}  // namespace

// No pass has a branch on whether a key is new, which would often be mispredicted. And in each, the
// address of a store is known early, since on some hosts no load may pass a store until it is.
PooledVector<uint32_t> KeyIndex::Insert(std::span<const uint64_t> keys) {
  const auto known = static_cast<uint32_t>(keys_.size());
  if (known + keys.size() > room_) Resize(known + keys.size());
  const uint64_t mask = slots_.size() - 1;
  PooledVector<uint32_t> slot_of(keys.size());
  Vectorized(BestIsa(), [keys, mask, out = slot_of.data()] {
    for (size_t i = 0; i < keys.size(); ++i) out[i] = SlotOf(keys[i], mask);
  });

  // All keys are appended, and each is at first numbered by the earliest place that has it.
  keys_.insert(keys_.end(), keys.begin(), keys.end());
  PooledVector<uint32_t> numbers(keys.size());
  uint64_t* const all = keys_.data();
  uint32_t* const slots = slots_.data();
  uint32_t count = known;
  for (uint32_t i = 0, place = known; i < keys.size(); ++i, ++place) {
    if (i + kKeysAhead < keys.size()) __builtin_prefetch(slots + slot_of[i + kKeysAhead]);
    uint32_t slot = slot_of[i];
    uint32_t first = std::min(slots[slot], place);
    while (all[first] != keys[i]) [[unlikely]] {
      slot_of[i] = slot = (slot + 1) & mask;
      first = std::min(slots[slot], place);
    }
    numbers[i] = slots[slot] = first;
    count += static_cast<uint32_t>(first == place);
  }
  if (count == keys_.size()) return numbers;

  // The new keys close ranks. A repeated key lands where the next new one will overwrite it.
  PooledVector<uint32_t> moved_to(keys.size());
  for (uint32_t i = 0, next = known; i < keys.size(); ++i) {
    all[moved_to[i] = next] = keys[i];
    next += static_cast<uint32_t>(numbers[i] == known + i);
  }
  keys_.resize(count);
  for (uint32_t i = 0; i < keys.size(); ++i)
    slots[slot_of[i]] = numbers[i] = numbers[i] < known ? numbers[i] : moved_to[numbers[i] - known];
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
