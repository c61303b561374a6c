#include "store/initializer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "store/half_rows.h"

namespace gradwire::store {
namespace {

constexpr uint64_t kSplitMixIncrement = 0x9e3779b97f4a7c15;

// libm's results differ between versions and CPUs, so log and sin are computed here as series.
// std::sqrt is safe, since IEEE 754 fixes its result.

// For a positive, normal x = m * 2^e with m near 1: ln m = 2 atanh((m - 1) / (m + 1)).
float SeriesLog(float x) {
  const int32_t bits = std::bit_cast<int32_t>(x);
  const int32_t exponent = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const float mantissa = std::bit_cast<float>(bits - (exponent * (1 << 23)));
  const float s = (mantissa - 1) / (mantissa + 1);
  float sum = 1.0F / 9;
  for (const float term : {1.0F / 7, 1.0F / 5, 1.0F / 3, 1.0F}) sum = (sum * (s * s)) + term;
  return (2 * s * sum) + (static_cast<float>(exponent) * std::numbers::ln2_v<float>);
}

// Requires |x| <= pi / 2.
float SeriesSin(float x) {
  float sum = -1.0F / 39916800;
  for (const float term : {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F}) {
    sum = (sum * (x * x)) + term;
  }
  return x * sum;
}

// Returns a number in [0, 1), made from the top 24 bits.
float UnitFrom(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-24F;
}

// Box and Muller's transform.
float GaussianFrom(uint64_t bits) {
  const float tail = (static_cast<float>(static_cast<int32_t>(bits & 0x7fffffff)) + 1) * 0x1p-31F;
  const float angle = (UnitFrom(bits) - 0.5F) * std::numbers::pi_v<float>;
  return std::sqrt(-2 * SeriesLog(tail)) * SeriesSin(angle);
}

// Each row has a SplitMix64 stream of its own. A dense table is one long row.
template <auto kDraw>
void FillRandom(const Spec& spec, uint64_t key, float offset, float scale, std::span<float> out,
                Isa isa) {
  const uint64_t stream = Mix(Mix(spec.seed() + kSplitMixIncrement) ^ (spec.dense() ? 0 : key));
  const uint64_t first = spec.dense() ? key * spec.options.dim : 0;
  Vectorized(isa, [=] {
    uint64_t state = stream + (first * kSplitMixIncrement);
    for (float& value : out) {
      state += kSplitMixIncrement;
      value = offset + (scale * kDraw(Mix(state)));
    }
  });
}

}  // namespace

void FillInitial(const Spec& spec, uint64_t key, std::span<float> out, Isa isa) {
  const Initializer& init = spec.options.init;
  if (const auto* uniform = std::get_if<Uniform>(&init)) {
    FillRandom<UnitFrom>(spec, key, static_cast<float>(uniform->low),
                         static_cast<float>(uniform->high - uniform->low), out, isa);
  } else if (const auto* normal = std::get_if<Normal>(&init)) {
    FillRandom<GaussianFrom>(spec, key, static_cast<float>(normal->mean),
                             static_cast<float>(normal->std), out, isa);
  } else {
    const auto* constant = std::get_if<Constant>(&init);
    std::ranges::fill(out, constant == nullptr ? 0 : static_cast<float>(constant->value));
  }
  RoundToNearest(spec.options.storage, out);
}

}  // namespace gradwire::store
