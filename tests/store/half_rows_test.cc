#include "store/half_rows.h"

#include <cmath>
#include <numeric>

#include "store/floats.h"
#include "store/halves.h"
#include "store/helpers.h"

namespace gradwire::store {
namespace {

template <typename Half>
class RoundingAtRandom : public testing::Test {};
using HalfTypes = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(RoundingAtRandom, HalfTypes);

TYPED_TEST(RoundingAtRandom, LeavesEveryHalfAsItIs) {
  for (uint32_t half = 0; half < 0x10000; ++half) {
    const float value = TypeParam::Widen(half);
    for (const uint32_t random : {0U, 0x80000000U, UINT32_MAX}) {
      const uint16_t rounded = RoundAnyAtRandom<TypeParam>(value, random);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(TypeParam::Widen(rounded)) : rounded == half)
          << half;
    }
  }
}

TYPED_TEST(RoundingAtRandom, GivesANeighbourAndIsRightOnAverage) {
  for (uint32_t half = 0; TypeParam::Widen(half + 1) <= TypeParam::kLargest; half += 97) {
    const double low = TypeParam::Widen(half);
    const double gap = TypeParam::Widen(half + 1) - low;
    const auto value = static_cast<float>(-low - (gap * 3 / 16));
    int away = 0;
    for (uint32_t random = 0; random < 256; ++random) {
      const uint16_t rounded = RoundAnyAtRandom<TypeParam>(value, random << 24);
      ASSERT_LE(rounded - (half | 0x8000U), 1) << half;
      away += static_cast<int>(rounded - (half | 0x8000U));
    }
    ASSERT_EQ(away, 48) << half;
  }
}

TYPED_TEST(RoundingAtRandom, KeepsAFiniteValueFinite) {
  const float huge = std::numeric_limits<float>::max();
  EXPECT_EQ(TypeParam::Widen(RoundAnyAtRandom<TypeParam>(-huge, UINT32_MAX)), -TypeParam::kLargest);
}

class EachStorage : public testing::TestWithParam<FloatType> {};
INSTANTIATE_TEST_SUITE_P(Halves, EachStorage,
                         testing::Values(FloatType::kFloat16, FloatType::kBFloat16));

TEST_P(EachStorage, EveryInstructionSetGivesTheSameBits) {
  std::mt19937_64 random(1);
  for (const uint32_t dim : {1, 7, 16, 37, 64}) {
    const Spec spec = Spec::Sparse("t", {.dim = dim, .storage = GetParam()});
    for (int round = 0; round < 300; ++round) {
      // Any bits at all, and then values around the smallest and the largest fp16.
      Floats values(dim);
      for (float& value : values) {
        value = round % 3 == 0 ? std::bit_cast<float>(static_cast<uint32_t>(random()))
                               : RandomFloats(random, 1)[0] * (round % 3 == 1 ? 1e-4F : 7e4F);
      }
      const std::array<uint32_t, HalfUpdate::kRows> seeds = {static_cast<uint32_t>(random())};
      std::vector<std::pair<std::vector<uint32_t>, bool>> results;
      for (const Isa isa : AvailableIsas()) {
        Floats row(spec.stored_floats());
        const RowRef ref{row.data()};
        HalfUpdate update(spec, isa);
        std::ranges::copy(values, update.Widen({&ref, 1})[0].values);
        const bool clipped = update.Narrow(seeds);
        Floats read(dim);
        ReadValues(spec, {&ref.values, 1}, read.data(), isa);
        results.emplace_back(Bits(read), clipped);
        ASSERT_EQ(results.back(), results.front()) << dim << " " << round;
      }
    }
  }
}

// Rounding to nearest would leave every value at 1.
TEST_P(EachStorage, UpdatesFarBelowOneRoundingStepAddUp) {
  for (const bool steps : {false, true}) {
    const auto shard = NewShard({.dim = 33, .init = Constant{1}, .storage = GetParam()});
    const KeyList keys = KeysFrom(0, 30);
    for (uint64_t push = 0; push < 2000; ++push)
      ASSERT_TRUE(shard->Push(keys, Floats(keys.size() * 33, 1e-4F), steps ? push : 0).ok());
    const Floats values = Pulled(*shard, keys);
    EXPECT_NEAR(std::reduce(values.begin(), values.end()) / std::ssize(values), 1.2, 0.006);
  }
}

TEST_P(EachStorage, AnAbsentRowReadsAsItWillBeginAndSetRoundsToNearest) {
  const auto shard = NewShard({.dim = 5, .init = Normal{}, .storage = GetParam()});
  const Floats absent = Pulled(*shard, {7});
  ASSERT_TRUE(shard->Push(KeyList{7}, Floats(5), 0).ok());
  EXPECT_EQ(Pulled(*shard, {7}), absent);
  ASSERT_TRUE(shard->Set(KeyList{7}, Floats{1.0001F, -3, 0.9999F, 0.5F, 256.01F}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {7}), ElementsAre(1, -3, 1, 0.5, 256));
}

TEST_P(EachStorage, ARepeatedKeyGetsBothUpdates) {
  const auto shard = NewShard({.storage = GetParam()});
  ASSERT_TRUE(shard->Push(KeyList{1, 2, 1}, Floats{1, 2, 4}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {1, 2}), ElementsAre(5, 2));
}

TEST(Float16Storage, RefusesAValueBeyondItsRangeAndClipsAnUpdate) {
  const auto shard = NewShard({.storage = FloatType::kFloat16});
  EXPECT_THAT(shard->Set(KeyList{1, 2}, Floats{1, 7e4}, 0).message(), HasSubstr("for key 2"));
  EXPECT_THAT(shard->LoadValues({{3}, {-7e4}}).message(), HasSubstr("ends at 65504"));
  EXPECT_EQ(shard->rows(), 0);
  ASSERT_TRUE(shard->Push(KeyList{1}, Floats{6e4}, 0).ok());
  EXPECT_FALSE(shard->TakeClipped());
  ASSERT_TRUE(shard->Push(KeyList{1}, Floats{6e4}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {1}), ElementsAre(65504));
  EXPECT_TRUE(shard->TakeClipped());
}

}  // namespace
}  // namespace gradwire::store
