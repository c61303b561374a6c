// Passes over gradients, vectorized for the CPU at hand. Every path gives the same bits.
#pragma once

#include <cstddef>
#include <cstring>
#include <optional>
#include <span>

#include "gradwire/table_options.h"
#include "store/isa.h"

namespace gradwire::store {

// Returns the index of the first NaN or infinity, if there is one.
std::optional<size_t> FindNonFinite(std::span<const float> values, Isa isa = BestIsa());

// sum[i] += values[i]
void Accumulate(std::span<float> sum, std::span<const float> values, Isa isa = BestIsa());
// values[i] /= divisor
void Divide(std::span<float> values, float divisor, Isa isa = BestIsa());

constexpr size_t BytesPerValue(WireType type) { return type == WireType::kFloat32 ? 4 : 2; }
// Rounds to nearest, ties to even. `out` has BytesPerValue(type) bytes for each value.
void Encode(WireType type, std::span<const float> values, std::span<std::byte> out,
            Isa isa = BestIsa());
void Decode(WireType type, std::span<const std::byte> bytes, std::span<float> out,
            Isa isa = BestIsa());

// Copies `floats` floats between rows that do not overlap and need not be aligned. A short row is
// copied in blocks of a fixed size, which compile to a few moves and cost less than calling memcpy.
inline void CopyRow(const void* from, size_t floats, void* to) {
  constexpr size_t kBlock = 8;
  if (floats == 2 * kBlock) {
    std::memcpy(to, from, 2 * kBlock * sizeof(float));
  } else if (floats == 1) {
    std::memcpy(to, from, sizeof(float));
  } else if (floats % kBlock != 0 || floats > 8 * kBlock) {
    std::memcpy(to, from, floats * sizeof(float));
  } else {
    for (size_t at = 0; at < floats * sizeof(float); at += kBlock * sizeof(float)) {
      std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at,
                  kBlock * sizeof(float));
    }
  }
}

// A loop over scattered rows asks for the one this far ahead.
inline constexpr size_t kRowsAhead = 12;
// The CPU's own prefetcher takes over in a long row. This must be inlined: GCC drops a call to a
// function that only prefetches, as having no effect.
[[gnu::always_inline]] inline void FetchRow(const float* row, size_t floats) {
  constexpr size_t kLineFloats = 16;
  for (size_t at = 0; at < floats && at < 4 * kLineFloats; at += kLineFloats)
    __builtin_prefetch(row + at);
}

// Copies without bringing `out` into the cache, for data that would be evicted before it is read.
// memcpy does the same only when a single call is larger than the cache.
void CopyPastCache(std::span<const std::byte> bytes, std::span<float> out);

}  // namespace gradwire::store
