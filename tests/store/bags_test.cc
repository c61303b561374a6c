#include "store/bags.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

#include "store/key_index.h"

namespace gradwire::store {
namespace {

TEST(BagsTest, EveryWidthAndInstructionSetGivesTheBitsOfAPlainLoop) {
  constexpr size_t kRows = 9;
  std::mt19937 random(1);
  const auto floats = [&](size_t count) {
    std::vector<float> drawn(count);
    for (float& value : drawn) value = std::normal_distribution<float>()(random);
    return drawn;
  };
  for (size_t dim = 1; dim <= 200; ++dim) {
    std::vector<uint32_t> starts = {0};
    while (starts.size() < 30) starts.push_back(starts.back() + (random() % 5));
    std::vector<uint32_t> places(starts.back());
    for (uint32_t& place : places) place = random() % 5 == 0 ? Bags::kLeftOut : random() % kRows;
    const auto weights = floats(dim % 3 == 0 ? places.size() : 0);
    const Bags bags{places, starts, weights, dim % 3 == 1, dim};
    const size_t stride = dim + 3;
    const auto rows = floats(kRows * dim);
    const auto gradients = floats(bags.count() * stride);

    std::vector<float> pooled(gradients.size());
    std::vector<float> sums(rows.size());
    std::vector<double> products(places.size());
    for (size_t bag = 0; bag < bags.count(); ++bag) {
      std::vector<size_t> kept;
      for (size_t at = starts[bag]; at < starts[bag + 1]; ++at) {
        if (places[at] != Bags::kLeftOut) kept.push_back(at);
      }
      const float divisor = bags.mean && !kept.empty() ? static_cast<float>(kept.size()) : 1;
      for (size_t i = 0, out = bag * stride; i < dim; ++i, ++out) {
        for (const size_t at : kept) {
          const float weight = weights.empty() ? 1 : weights[at];
          pooled[out] += weight * rows[(places[at] * dim) + i];
          sums[(places[at] * dim) + i] += weight * (gradients[out] / divisor);
          products[at] += gradients[out] * rows[(places[at] * dim) + i];
        }
        pooled[out] /= divisor;
      }
    }

    std::vector<float> first_products;
    for (auto isa = static_cast<int>(BestIsa()); isa >= 0; --isa) {
      std::vector<float> own_pooled(pooled.size());
      std::vector<float> own_sums(sums.size());
      std::vector<float> own_products(products.size(), -1);
      PoolBags(bags, rows.data(), own_pooled.data(), stride, Isa(isa));
      SpreadBags(bags, gradients.data(), stride, own_sums.data(), Isa(isa));
      WeighBags(bags, rows.data(), gradients.data(), stride, own_products.data(), Isa(isa));
      ASSERT_EQ(own_pooled, pooled) << dim;
      ASSERT_EQ(own_sums, sums) << dim;
      if (first_products.empty()) first_products = own_products;
      ASSERT_EQ(own_products, first_products) << dim;
    }
    for (size_t at = 0; at < products.size(); ++at)
      ASSERT_NEAR(first_products[at], products[at], 1e-4) << dim;
  }
}

TEST(KeyIndexTest, NumbersKeysInTheOrderOfTheirFirstAppearance) {
  std::mt19937_64 random(1);
  for (const uint64_t range : {uint64_t{1}, uint64_t{50}, uint64_t{20'000}, UINT64_MAX}) {
    KeyIndex index;
    std::map<uint64_t, uint32_t> model;
    for (int call = 0; call < 30; ++call) {
      std::vector<uint64_t> keys(random() % 1500 * (call % 5));
      for (uint64_t& key : keys) key = random() % range;
      const auto numbers = index.Insert(keys);
      for (size_t i = 0; i < keys.size(); ++i) {
        ASSERT_EQ(numbers[i], model.try_emplace(keys[i], model.size()).first->second);
        ASSERT_EQ(index.keys()[numbers[i]], keys[i]);
      }
      ASSERT_EQ(index.keys().size(), model.size());
    }
  }
}

}  // namespace
}  // namespace gradwire::store
