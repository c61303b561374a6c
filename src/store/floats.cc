#include "store/floats.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "store/halves.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace gradwire::store {
namespace {

template <auto kConvert>
void Narrow(std::span<const float> values, std::byte* out, Isa isa) {
  Vectorized(isa, [=] {
    for (size_t i = 0; i < values.size(); ++i) {
      const uint16_t half = kConvert(values[i]);
      std::memcpy(out + (i * sizeof(half)), &half, sizeof(half));
    }
  });
}

template <auto kConvert>
void Widen(const std::byte* bytes, std::span<float> out, Isa isa) {
  Vectorized(isa, [=] {
    for (size_t i = 0; i < out.size(); ++i) {
      uint16_t half = 0;
      std::memcpy(&half, bytes + (i * sizeof(half)), sizeof(half));
      out[i] = kConvert(half);
    }
  });
}

}  // namespace

std::optional<size_t> FindNonFinite(std::span<const float> values, Isa isa) {
  // A loop with no exit vectorizes. Only a call that is going to fail pays for the search.
  const uint32_t carries = Vectorized(isa, [=] {
    uint32_t any = 0;
    // Adding one to the exponent carries into the sign only if the exponent is all ones.
#pragma GCC unroll 4
    for (const float value : values) any |= (BitsOf(value) & kFloatInfinity) + (1U << 23);
    return any;
  });
  if ((carries & kFloatSign) == 0) return std::nullopt;
  const auto bad = [](float value) { return MagnitudeOf(value) >= kFloatInfinity; };
  return std::ranges::find_if(values, bad) - values.begin();
}

void Accumulate(std::span<float> sum, std::span<const float> values, Isa isa) {
  Vectorized(isa, [=] {
    for (size_t i = 0; i < values.size(); ++i) sum[i] += values[i];
  });
}

void Divide(std::span<float> values, float divisor, Isa isa) {
  Vectorized(isa, [=] {
    for (float& value : values) value /= divisor;
  });
}

void Encode(WireType type, std::span<const float> values, std::span<std::byte> out, Isa isa) {
  if (type == WireType::kFloat16) {
    Narrow<Float16::Round>(values, out.data(), isa);
  } else if (type == WireType::kBFloat16) {
    Narrow<BFloat16::Round>(values, out.data(), isa);
  } else {
    std::ranges::copy(std::as_bytes(values), out.data());
  }
}

void Decode(WireType type, std::span<const std::byte> bytes, std::span<float> out, Isa isa) {
  out = out.first(bytes.size() / BytesPerValue(type));
  if (type == WireType::kFloat16) {
    Widen<Float16::Widen>(bytes.data(), out, isa);
  } else if (type == WireType::kBFloat16) {
    Widen<BFloat16::Widen>(bytes.data(), out, isa);
  } else {
    std::copy_n(bytes.data(), out.size_bytes(), std::as_writable_bytes(out).data());
  }
}

void CopyPastCache(std::span<const std::byte> bytes, std::span<float> out) {
  std::byte* const to = std::as_writable_bytes(out).data();
  size_t done = 0;
#if defined(__x86_64__)
  done = std::min(-reinterpret_cast<uintptr_t>(to) % sizeof(__m128i), bytes.size());
  std::copy_n(bytes.data(), done, to);
#pragma GCC unroll 4
  for (; bytes.size() - done >= sizeof(__m128i); done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + done)));
  }
  _mm_sfence();
#endif
  std::copy_n(bytes.data() + done, bytes.size() - done, to + done);
}

}  // namespace gradwire::store
