#include "store/bags.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "store/floats.h"

namespace gradwire::store {
namespace {

constexpr size_t kStrands = 16;

// Calls `pass(width, column)` for blocks of columns that cover a row. A width that is a constant
// lets a bag's floats stay in registers.
template <size_t kWidth = 64, typename Pass>
void InBlocks(Isa isa, size_t dim, const Pass& pass, size_t column = 0) {
  for (; dim - column >= kWidth; column += kWidth)
    Vectorized(isa, [pass, column] { pass(std::integral_constant<size_t, kWidth>(), column); });
  if constexpr (kWidth > 1) InBlocks<kWidth / 2>(isa, dim, pass, column);
}

// Multiplying by 1 changes no float, so a bag without weights needs no loop of its own.
float WeightAt(const Bags& bags, size_t index) {
  return bags.weights.empty() ? 1 : bags.weights[index];
}

// What a bag's sum is divided by, or 1.
float DivisorOf(const Bags& bags, size_t bag) {
  if (!bags.mean) return 1;
  const auto rows = bags.rows.subspan(bags.starts[bag], bags.starts[bag + 1] - bags.starts[bag]);
  const size_t counted = rows.size() - std::ranges::count(rows, Bags::kLeftOut);
  return static_cast<float>(std::max<size_t>(counted, 1));
}

}  // namespace

void PoolBags(const Bags& bags, const float* rows, float* pooled, size_t stride, Isa isa) {
  InBlocks(isa, bags.dim, [=](auto width, size_t column) {
    for (size_t bag = 0; bag < bags.count(); ++bag) {
      float* const out = pooled + (bag * stride) + column;
      if (bag + kRowsAhead < bags.count()) FetchRow(out + (kRowsAhead * stride), width);
      std::array<float, width> sum{};
      for (size_t at = bags.starts[bag]; at < bags.starts[bag + 1]; ++at) {
        if (bags.rows[at] == Bags::kLeftOut) continue;
        const float* const row = rows + (bags.rows[at] * bags.dim) + column;
        const float weight = WeightAt(bags, at);
        for (size_t i = 0; i < width; ++i) sum[i] += weight * row[i];
      }
      if (const float divisor = DivisorOf(bags, bag); divisor != 1) {
        for (float& value : sum) value /= divisor;
      }
      std::ranges::copy(sum, out);
    }
  });
}

void SpreadBags(const Bags& bags, const float* gradients, size_t stride, float* sums, Isa isa) {
  InBlocks(isa, bags.dim, [=](auto width, size_t column) {
    for (size_t bag = 0; bag < bags.count(); ++bag) {
      const float* const given = gradients + (bag * stride) + column;
      if (bag + kRowsAhead < bags.count()) FetchRow(given + (kRowsAhead * stride), width);
      std::array<float, width> gradient;
      std::copy_n(given, width(), gradient.begin());
      if (const float divisor = DivisorOf(bags, bag); divisor != 1) {
        for (float& value : gradient) value /= divisor;
      }
      for (size_t at = bags.starts[bag]; at < bags.starts[bag + 1]; ++at) {
        if (bags.rows[at] == Bags::kLeftOut) continue;
        float* const sum = sums + (bags.rows[at] * bags.dim) + column;
        const float weight = WeightAt(bags, at);
        for (size_t i = 0; i < width; ++i) sum[i] += weight * gradient[i];
      }
    }
  });
}

// A product is summed in several strands, so that it vectorizes without reordering.
void WeighBags(const Bags& bags, const float* rows, const float* gradients, size_t stride,
               float* out, Isa isa) {
  const auto product = [dim = bags.dim](const float* a, const float* b) {
    std::array<float, kStrands> strands{};
    size_t column = 0;
    for (; dim - column >= kStrands; column += kStrands) {
      for (size_t i = 0; i < kStrands; ++i) strands[i] += a[column + i] * b[column + i];
    }
    float sum = 0;
    for (const float strand : strands) sum += strand;
    for (; column < dim; ++column) sum += a[column] * b[column];
    return sum;
  };
  Vectorized(isa, [=] {
    for (size_t bag = 0; bag < bags.count(); ++bag) {
      for (size_t at = bags.starts[bag]; at < bags.starts[bag + 1]; ++at) {
        out[at] = bags.rows[at] == Bags::kLeftOut
                      ? 0
                      : product(rows + (bags.rows[at] * bags.dim), gradients + (bag * stride));
      }
    }
  });
}

}  // namespace gradwire::store
