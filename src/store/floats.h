// Passes over gradients, vectorized for the CPU at hand. Every path gives the same bits.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "gradwire/table_options.h"
#include "store/isa.h"

namespace gradwire::store {

// The index of the first NaN or infinity.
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

// Copies to memory that will have left the cache before it is read, without fetching it first.
// memcpy does so only when a single call is that large.
void CopyPastCache(std::span<const std::byte> bytes, std::span<float> out);

}  // namespace gradwire::store
