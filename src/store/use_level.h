// How much a row is used: a count of its uses, in which each use fades as the table is written.
//
// No row is visited to fade its count. Instead, the weight of a new use doubles with each
// half-life, and a row's level is the sum of its weights. A level, and the clock that gives the
// current weight, are numbers with a 36-bit exponent and a 28-bit fraction. They compare as
// integers, and the arithmetic on them is exact IEEE arithmetic, so that every CPU gives the same
// bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace gradwire::store {

inline constexpr int kUseFractionBits = 28;
inline constexpr uint64_t kHalfLife = uint64_t{1} << kUseFractionBits;
// A clock starts here, which leaves room below for the levels of restored rows.
inline constexpr uint64_t kFirstUseClock = kHalfLife << 20;
inline constexpr uint64_t kHighestUse = UINT64_MAX - (1024 * kHalfLife);

// Returns `level` after `count` more uses at `clock`. A row that was never used has level 0.
constexpr uint64_t AddUses(uint64_t level, uint64_t count, uint64_t clock) {
  constexpr int kSpareBits = 52 - kUseFractionBits;
  // Each is read as a double, on a scale in which the larger is about 1.
  const uint64_t zero = ((std::max(level, clock) / kHalfLife) - 1023) * kHalfLife;
  const auto weight = [zero](uint64_t number) {
    return std::bit_cast<double>((std::max(number, zero) - zero) << kSpareBits);
  };
  const double sum = weight(level) + (static_cast<double>(count) * weight(clock));
  return std::min(zero + (std::bit_cast<uint64_t>(sum) >> kSpareBits), kHighestUse);
}

// Returns the clock after a write to a shard that holds at most `capacity` rows. Counts halve when
// each row could have been written 8 times. A key that had no row counts a quarter, so that a flood
// of new keys wears the counts down slowly.
constexpr uint64_t UseClockAfter(uint64_t clock, uint64_t known, uint64_t unknown,
                                 uint64_t capacity) {
  const uint64_t faded = ((4 * known) + unknown) * kHalfLife / (32 * capacity);
  return std::min(clock + std::clamp<uint64_t>(faded, 1, kHalfLife), kHighestUse);
}

// Restates a level or a clock that was saved at `clock` for a job whose clocks begin anew. That
// makes the levels of different partitions comparable, and changes no order within one.
constexpr uint64_t RestartedUse(uint64_t level, uint64_t clock) {
  const uint64_t passed = std::max(clock / kHalfLife * kHalfLife, kFirstUseClock) - kFirstUseClock;
  return level - std::min(level, passed);
}

}  // namespace gradwire::store
