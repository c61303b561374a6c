// Conversions between fp32 and the two 16-bit types. Each computes every case and then selects, so
// that a loop over it vectorizes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace gradwire::store {

inline constexpr uint32_t kFloatSign = 0x80000000;
inline constexpr uint32_t kFloatInfinity = 0x7f800000;

constexpr uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }
constexpr uint32_t MagnitudeOf(float value) { return BitsOf(value) & ~kFloatSign; }

// Drops the low `count` bits, rounding to nearest and ties to even.
constexpr uint32_t RoundOff(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

// In both types, RoundAtRandom rounds away from zero with a chance that equals the share of the gap
// which `value` has covered, so that it is right on average. `random` is any 32 bits, and the value
// must lie within kLargest.
struct Float16 {
  static constexpr float kLargest = 65504;

  static constexpr float Widen(uint32_t half) {
    const uint32_t magnitude = half & 0x7fff;
    const uint32_t subnormal = BitsOf(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const uint32_t rebias = magnitude >= kInfinity ? 2 * kRebias : kRebias;
    const uint32_t bits = magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias;
    return std::bit_cast<float>(bits | ((half << 16) & kFloatSign));
  }

  static constexpr uint16_t Round(float value) {
    const uint32_t magnitude = MagnitudeOf(value);
    // The last bit of 0.5 is worth the smallest fp16, so the addition itself rounds.
    const uint32_t subnormal = BitsOf(std::bit_cast<float>(magnitude) + 0.5F) - BitsOf(0.5F);
    const uint32_t normal = std::min(RoundOff(magnitude - kRebias, 13), kInfinity);
    const uint32_t number = magnitude < kSmallestNormal ? subnormal : normal;
    return (magnitude > kFloatInfinity ? kNan : number) | SignOf(value);
  }

  static constexpr uint16_t RoundAtRandom(float value, uint32_t random) {
    const uint32_t magnitude = MagnitudeOf(value);
    // Both are the half with 13 more bits. Adding 2^-14 lines a subnormal's bits up like that.
    const uint32_t subnormal = BitsOf(std::bit_cast<float>(magnitude) + 0x1p-14F) - kSmallestNormal;
    const uint32_t normal = magnitude - kRebias;
    const uint32_t wide = magnitude < kSmallestNormal ? subnormal : normal;
    return ((wide + (random >> 19)) >> 13) | SignOf(value);
  }

 private:
  static constexpr uint32_t kInfinity = 0x7c00;
  static constexpr uint32_t kNan = 0x7e00;
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kSmallestNormal = BitsOf(0x1p-14F);

  static constexpr uint32_t SignOf(float value) { return (BitsOf(value) & kFloatSign) >> 16; }
};

struct BFloat16 {
  static constexpr float kLargest = 0x1.fep127F;

  static constexpr float Widen(uint32_t half) { return std::bit_cast<float>(half << 16); }

  static constexpr uint16_t Round(float value) {
    const uint32_t quiet_nan = (BitsOf(value) >> 16) | 0x40;
    return MagnitudeOf(value) > kFloatInfinity ? quiet_nan : RoundOff(BitsOf(value), 16);
  }

  static constexpr uint16_t RoundAtRandom(float value, uint32_t random) {
    return (BitsOf(value) + (random >> 16)) >> 16;
  }
};

// As Half::RoundAtRandom, for any value. A finite one that is too large becomes the largest.
template <typename Half>
constexpr uint16_t RoundAnyAtRandom(float value, uint32_t random) {
  if (MagnitudeOf(value) >= kFloatInfinity) return Half::Round(value);
  return Half::RoundAtRandom(std::clamp(value, -Half::kLargest, Half::kLargest), random);
}

}  // namespace gradwire::store
