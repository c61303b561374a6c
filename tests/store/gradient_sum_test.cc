#include "store/gradient_sum.h"

#include <map>

#include "store/helpers.h"

namespace gradwire::store {
namespace {

TEST(KeyIndex, NumbersKeysInOrderOfFirstAppearance) {
  std::mt19937_64 random(1);
  for (const size_t batch : {1, 5000, 3}) {
    KeyIndex index;
    ASSERT_TRUE(index.Insert({}).empty());
    std::map<uint64_t, uint32_t> model;
    for (size_t inserted = 0; inserted < 30000; inserted += batch) {
      std::vector<uint64_t> keys(batch);
      for (uint64_t& key : keys) key = (random() % 20000) - 10000;
      const auto numbers = index.Insert(keys);
      for (size_t i = 0; i < batch; ++i) {
        ASSERT_EQ(numbers[i], model.emplace(keys[i], model.size()).first->second);
        ASSERT_EQ(index.keys()[numbers[i]], keys[i]);
      }
    }
    EXPECT_EQ(index.keys().size(), model.size());
  }
}

TEST(GradientSum, SumsInOrderAndPushesEachKeyOnce) {
  const auto shard = NewShard({.optimizer = Assign{}});
  GradientSum sum(shard->spec());
  sum.Add(KeyList{1, 2, 3}, Floats{1e8, 1, -0.0F});
  sum.Add(KeyList{2, 1}, Floats{2, 1});
  sum.Add(KeyList{1}, Floats{-1e8});
  sum.Divide(2);
  ASSERT_TRUE(sum.ApplyTo(*shard, 0).ok());
  EXPECT_EQ(Bits(Pulled(*shard, {1, 2, 3})), Bits({0, 1.5, -0.0F}));
}

TEST(GradientSum, TakesDenseChunksOfBothLengths) {
  const auto shard = NewShard(Spec::Dense("w", {.size = 1026}));
  GradientSum sum(shard->spec());
  for (int rank = 0; rank < 2; ++rank) {
    sum.Add(KeyList{1}, Floats{1, 2});
    sum.Add(KeyList{0}, Floats(1024, 3));
  }
  ASSERT_TRUE(sum.ApplyTo(*shard, 0).ok());
  EXPECT_THAT(Pulled(*shard, {1}), ElementsAre(2, 4));
  EXPECT_EQ(Pulled(*shard, {0}), Floats(1024, 6));
}

TEST(GradientSum, RefusesASumThatOverflowsUnlessTheTableOptsOut) {
  const auto shard = NewShard(SparseOptions{});
  GradientSum sum(shard->spec());
  sum.Add(KeyList{1, 77, 77}, Floats{1, 3e38, 3e38});
  EXPECT_THAT(sum.ApplyTo(*shard, 5).message(),
              HasSubstr("table \"t\": the gradients of step 5 sum to inf for key 77"));
  EXPECT_EQ(shard->rows(), 0);
  EXPECT_TRUE(sum.ApplyTo(*NewShard({.check_finite = false}), 5).ok());
}

}  // namespace
}  // namespace gradwire::store
