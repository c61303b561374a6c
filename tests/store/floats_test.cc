#include "store/floats.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "store/helpers.h"

namespace gradwire::store {
namespace {

using Halves = std::vector<uint16_t>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Halves Encoded(WireType type, const Floats& values, Isa isa) {
  Halves halves(values.size());
  Encode(type, values, std::as_writable_bytes(std::span(halves)), isa);
  return halves;
}

Floats Decoded(WireType type, const Halves& halves, Isa isa) {
  Floats values(halves.size());
  Decode(type, std::as_bytes(std::span(halves)), values, isa);
  return values;
}

TEST(Floats, FindsTheFirstNonFiniteAtAnyPlace) {
  for (const Isa isa : AvailableIsas()) {
    Floats values(150, -std::numeric_limits<float>::max());
    EXPECT_EQ(FindNonFinite(values, isa), std::nullopt);
    for (size_t i = 0; i < values.size(); ++i) {
      Floats bad = values;
      bad[i] = std::array{kInfinity, -kInfinity, std::nanf("")}[i % 3];
      EXPECT_EQ(FindNonFinite(bad, isa), i);
    }
  }
}

// Checks every finite value of a 16-bit type, and the floats around each tie between two of them.
void CheckRounding(WireType type, uint16_t infinity, int mantissa_bits, Isa isa) {
  const int bias = (infinity >> mantissa_bits) / 2;
  const auto value_of = [&](int half) {
    const int exponent = half >> mantissa_bits;
    const int mantissa = (half % (1 << mantissa_bits)) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  };
  Halves all;
  Floats exact;
  Floats inputs;
  Halves rounded;
  for (uint16_t half = 0; half < infinity; ++half) {
    const auto tie = static_cast<float>((value_of(half) + value_of(half + 1)) / 2);
    all.push_back(half);
    exact.push_back(static_cast<float>(value_of(half)));
    inputs.insert(inputs.end(),
                  {-exact.back(), std::nextafter(tie, 0.0F), tie, std::nextafter(tie, kInfinity)});
    for (const int result : {half | 0x8000, half + 0, half + (half % 2), half + 1})
      rounded.push_back(result);
  }
  EXPECT_EQ(Decoded(type, all, isa), exact);
  EXPECT_EQ(Encoded(type, inputs, isa), rounded);

  const Floats special = {kInfinity, -kInfinity, 3.4e38F, std::bit_cast<float>(0x7f800001)};
  EXPECT_THAT(Decoded(type, Encoded(type, special, isa), isa),
              ElementsAre(kInfinity, -kInfinity, kInfinity, testing::IsNan()));
}

TEST(Floats, HalvesRoundToNearestEven) {
  for (const Isa isa : AvailableIsas()) {
    CheckRounding(WireType::kFloat16, 0x7c00, 10, isa);
    CheckRounding(WireType::kBFloat16, 0x7f80, 7, isa);
  }
}

TEST(Floats, BytesNeedNoAlignment) {
  const Floats values(100, -1.5F);
  for (const WireType type : {WireType::kFloat32, WireType::kFloat16, WireType::kBFloat16}) {
    std::vector<std::byte> bytes(1 + (values.size() * BytesPerValue(type)));
    Encode(type, values, std::span(bytes).subspan(1));
    Floats back(values.size());
    Decode(type, std::span(bytes).subspan(1), back);
    EXPECT_EQ(back, values);
  }
}

TEST(FloatsTest, ACopyPastTheCacheTakesAnyPlaceAndLength) {
  std::vector<float> source(70);
  std::iota(source.begin(), source.end(), 1);
  for (size_t from = 0; from < 5; ++from) {
    for (size_t size = 0; size < 66; ++size) {
      std::vector<float> copy(source.size());
      std::vector<float> expected = copy;
      std::copy_n(source.begin() + 1, size, &expected[from]);
      CopyPastCache(std::as_bytes(std::span(source).subspan(1, size)), {&copy[from], size});
      ASSERT_EQ(copy, expected);
    }
  }
}

}  // namespace
}  // namespace gradwire::store
