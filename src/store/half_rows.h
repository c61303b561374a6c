// Rows whose values are kept in half precision. Every CPU gives the same bits.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/recycler.h"
#include "store/updater.h"

namespace gradwire::store {

// Fills a row of `out` with the values of each of `rows`, whatever the table's storage is. A null
// row leaves its part of `out` alone.
void ReadValues(const Spec& spec, std::span<const float* const> rows, float* out,
                Isa isa = BestIsa());

// Lets an optimizer work in fp32 on a few rows at a time.
class HalfUpdate {
 public:
  static constexpr size_t kRows = 16;

  explicit HalfUpdate(const Spec& spec, Isa isa = BestIsa());

  // Returns the first few of `rows`, with fp32 copies for their values. No row is in it twice.
  std::span<const RowRef> Widen(std::span<const RowRef> rows);
  // Stores the copies, rounded at random so that no small update is lost on average. A row's seed
  // decides its rounding. Returns whether a value was too large, and was stored as the largest.
  bool Narrow(const std::array<uint32_t, kRows>& seeds);

 private:
  const Spec& spec_;
  const Isa isa_;
  size_t count_ = 0;
  std::array<float*, kRows> stored_{};
  std::array<RowRef, kRows> wide_{};
  Buffer copies_;
};

// Rounds each value to the nearest that the type has.
void RoundToNearest(FloatType type, std::span<float> values);

// Refuses a finite value that the table's storage would turn into an infinity.
Status CheckStorable(const Spec& spec, std::span<const uint64_t> keys,
                     std::span<const float> values);

}  // namespace gradwire::store
