// Eviction by frequency, expiry, and the bounds on the work that either does at once.
#include "store/capacity.h"
#include "store/helpers.h"

namespace gradwire::store {
namespace {

using std::chrono::milliseconds;

void PushOnes(Shard& shard, const KeyList& keys, uint32_t uses = 1, uint64_t step = 0) {
  const std::vector<uint32_t> counts(keys.size(), uses);
  ASSERT_TRUE(shard.Push(keys, Floats(keys.size(), 1), step, {}, counts).ok());
}

size_t CountHeld(const Shard& shard, const KeyList& keys) {
  return std::ranges::count_if(keys, [&](uint64_t key) { return shard.Has(key); });
}

class ByFrequency : public testing::Test {
 protected:
  void Flood(uint64_t keys) {
    for (uint64_t end = next_ + keys; next_ < end; next_ += 100)
      PushOnes(*shard_, KeysFrom(next_, 100));
  }

  const std::unique_ptr<Shard> shard_ =
      NewShard({.max_bytes = 40'000, .evict_by = EvictBy::kFrequency});
  const uint64_t room_ = Capacity::Of(shard_->spec(), 0, 1).rows;
  uint64_t next_ = 1'000'000;
};

TEST_F(ByFrequency, AFloodOfKeysSeenOnceLeavesTheUsedRows) {
  const KeyList used = KeysFrom(0, room_ / 2);
  for (int push = 0; push < 4; ++push) PushOnes(*shard_, used);
  Flood(40 * room_);
  EXPECT_EQ(CountHeld(*shard_, used), used.size());
  EXPECT_EQ(shard_->rows(), room_);
  EXPECT_TRUE(shard_->Has(next_ - 1));
}

TEST_F(ByFrequency, OccurrencesWithinOnePushCount) {
  PushOnes(*shard_, {1}, 9);
  PushOnes(*shard_, {2}, 1);
  Flood(3 * room_);
  EXPECT_TRUE(shard_->Has(1));
  EXPECT_FALSE(shard_->Has(2));
}

TEST_F(ByFrequency, RowsThatAreNoLongerUsedGiveWay) {
  const KeyList before = KeysFrom(0, room_);
  const KeyList after = KeysFrom(room_, room_);
  for (int push = 0; push < 200; ++push) PushOnes(*shard_, before);
  for (int push = 0; push < 200; ++push) PushOnes(*shard_, after);
  EXPECT_EQ(CountHeld(*shard_, after), room_);
}

TEST(UseLevel, AUseIsWorthTwiceAsMuchAHalfLifeLater) {
  const uint64_t early = kFirstUseClock + (kHalfLife / 4);
  EXPECT_EQ(AddUses(0, 1, early), early);
  EXPECT_EQ(AddUses(AddUses(0, 5, early), 3, early), AddUses(0, 1, early + (3 * kHalfLife)));
  EXPECT_EQ(AddUses(early, 1, early + (5000 * kHalfLife)), early + (5000 * kHalfLife));
  EXPECT_EQ(AddUses(kHighestUse, UINT32_MAX, kHighestUse), kHighestUse);
}

TEST(Expiry, ByTimeCountsFromTheLastWrite) {
  const auto shard = NewShard({.evict_idle_time = milliseconds(100)});
  PushOnes(*shard, {1, 2});
  shard->Expire({.time = 60});
  PushOnes(*shard, {2});
  shard->Expire({.time = 100});
  EXPECT_THAT(Pulled(*shard, {1, 2}), ElementsAre(1, 2));
  shard->Expire({.time = 101});
  EXPECT_THAT(Pulled(*shard, {1, 2}), ElementsAre(0, 2));
  PushOnes(*shard, {1});
  EXPECT_THAT(Pulled(*shard, {1}), ElementsAre(1));
}

TEST(Expiry, HidesRowsAtOnceAndErasesThemInSlices) {
  const auto shard = NewShard({.evict_idle_steps = 1});
  PushOnes(*shard, KeysFrom(0, 20'000));
  PushOnes(*shard, {5}, 1, 1);
  shard->Expire({2});
  EXPECT_THAT(shard->Scan(0).keys, ElementsAre(5));
  EXPECT_EQ(shard->TakeSnapshot()->rows(), 1);
  EXPECT_EQ(shard->TakeSnapshot()->ExpiredKeys().size(), 19'999);
  EXPECT_EQ(shard->TakeSnapshot(Extent::kStored)->rows(), 20'000);
  PushOnes(*shard, {6}, 1, 2);
  ASSERT_TRUE(shard->Tidy());
  EXPECT_GT(shard->rows(), 19'000);

  shard->Expire({0});
  EXPECT_EQ(CountHeld(*shard, KeysFrom(0, 20'000)), 2);
  EXPECT_EQ(shard->events(), (RowEvents{.admissions = 20'001, .evictions = 19'999}));
}

TEST(Cap, AShardThatWasLoadedFarPastItShrinksInSlices) {
  const auto shard = NewShard({.max_bytes = 6400, .evict_at_cap = true});
  ASSERT_TRUE(shard->LoadValues({KeysFrom(0, 10'000), Floats(10'000)}).ok());
  PushOnes(*shard, {1});
  EXPECT_GT(shard->rows(), 8'000);
  for (int push = 0; push < 10; ++push) PushOnes(*shard, {1});
  EXPECT_EQ(shard->rows(), 100);
  EXPECT_LE(shard->bytes(), 6400);
}

}  // namespace
}  // namespace gradwire::store
