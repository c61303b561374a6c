#include "store/initializer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "store/helpers.h"

namespace gradwire::store {
namespace {

Floats InitialRows(const Spec& spec, uint64_t rows, Isa isa = BestIsa()) {
  Floats all;
  for (uint64_t key = 0; key < rows; ++key) {
    Floats row(spec.Width(key));
    FillInitial(spec, key, row, isa);
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

// The Kolmogorov-Smirnov distance, scaled so that a true sample passes 2 once in a thousand.
template <typename Cdf>
double DistanceFrom(Floats sample, Cdf cdf) {
  std::ranges::sort(sample);
  const auto count = static_cast<double>(sample.size());
  double distance = 0;
  for (size_t i = 0; i < sample.size(); ++i) {
    distance = std::max(distance, std::abs(cdf(sample[i]) - (static_cast<double>(i) / count)));
  }
  return distance * std::sqrt(count);
}

TEST(Initializer, DrawsFromTheNamedDistribution) {
  for (const uint32_t dim : {1, 50}) {
    const Floats uniform =
        InitialRows(Spec::Sparse("t", {.dim = dim, .init = Uniform{-1, 3}}), 50000 / dim);
    EXPECT_LT(DistanceFrom(uniform, [](double x) { return (x + 1) / 4; }), 2);
    const Floats normal =
        InitialRows(Spec::Sparse("t", {.dim = dim, .init = Normal{5, 2}}), 50000 / dim);
    EXPECT_LT(
        DistanceFrom(normal,
                     [](double x) { return std::erfc((5 - x) / 2 / std::numbers::sqrt2) / 2; }),
        2);
  }
  EXPECT_THAT(InitialRows(Spec::Sparse("t", {.init = Constant{7}}), 2), ElementsAre(7, 7));
}

// A checkpoint leaves out what was never written, so these bits are part of its format.
TEST(Initializer, GivesThePinnedBitsOnEveryCpu) {
  const auto digest = [](const Initializer& init, uint64_t seed, Isa isa) {
    const Floats rows =
        InitialRows(Spec::Sparse("t", {.dim = 77, .init = init, .seed = seed}), 99, isa);
    return XXH3_64bits(rows.data(), rows.size() * sizeof(float));
  };
  for (const Isa isa : AvailableIsas()) {
    EXPECT_EQ(digest(Uniform{-0.1, 0.3}, 1, isa), 16346645147784177396U);
    EXPECT_EQ(digest(Normal{0.1, 0.3}, 1, isa), 18023470391621213894U);
    EXPECT_NE(digest(Normal{}, 1, isa), digest(Normal{}, 2, isa));
  }
}

TEST(Initializer, DenseValuesIgnoreTheChunkLength) {
  const Spec spec = Spec::Dense("w", {.size = 5000, .init = Normal{}});
  Spec other = spec;
  other.options.dim = 333;
  EXPECT_EQ(InitialRows(spec, spec.chunks()), InitialRows(other, other.chunks()));
}

}  // namespace
}  // namespace gradwire::store
