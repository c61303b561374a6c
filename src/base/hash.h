// Hashes that stored formats and the wire protocol depend on. They never change.
#pragma once

#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace gradwire {

// The finalizer of SplitMix64: a bijection in which every input bit reaches every output bit.
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

inline uint64_t HashBytes(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

// The partition of a sparse key. It uses the low half of Mix(key), leaving the high half to the
// row store's index.
constexpr uint32_t PartitionOfKey(uint64_t key, uint32_t partitions) {
  return static_cast<uint32_t>(((Mix(key) & 0xffffffff) * partitions) >> 32);
}

}  // namespace gradwire
