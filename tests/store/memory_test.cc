// What shards take from their pool, and what they give back.
#include "store/capacity.h"
#include "store/helpers.h"
#include "store/page_pool.h"

namespace gradwire::store {
namespace {

constexpr uint64_t kMiB = 1 << 20;

class PoolMemory : public testing::Test {
 protected:
  Shard& Add(const Spec& spec) {
    return *shards_.emplace_back(Shard::Create(spec, 1, {}, pool_).value());
  }

  // Each row holds its key.
  static void Fill(Shard& shard, const KeyList& keys) {
    Floats values;
    for (const uint64_t key : keys)
      values.resize(values.size() + shard.spec().Width(key), static_cast<float>(key));
    ASSERT_TRUE(shard.Set(keys, values, 0).ok());
  }
  static bool Holds(const Shard& shard, const KeyList& keys) {
    return std::ranges::all_of(keys, [&](uint64_t key) {
      return Pulled(shard, {key}) == Floats(shard.spec().Width(key), static_cast<float>(key));
    });
  }

  // Does what a lane does between requests.
  void KeepUp() {
    for (int round = 0; round < 6; ++round) {
      const bool moves = pool_->Shrink();
      for (const auto& shard : shards_) {
        TidyUp(*shard);
        for (std::optional<uint64_t> from = 0; moves && from;) from = shard->Vacate(*from);
      }
    }
  }

  const std::shared_ptr<PagePool> pool_ = NewPagePool();
  std::vector<std::unique_ptr<Shard>> shards_;
};

TEST_F(PoolMemory, AShardThatGoesFreesBlocksAlthoughItsPagesLayAmongOthers) {
  for (const uint32_t dim : {64, 100}) Add(Spec::Sparse("t", {.dim = dim}));
  Shard& dense = Add(Spec::Dense("d", {.size = 8 * Spec::kMaxChunkFloats}));
  for (uint64_t first = 0; first < 80'000; first += 100) {
    for (const int table : {0, 1}) Fill(*shards_[table], KeysFrom(first, 100));
    if (first % 10'000 == 0) Fill(dense, {first / 10'000});
  }
  ASSERT_GT(pool_->mapped_bytes(), 55 * kMiB);
  shards_.erase(shards_.begin() + 1);
  KeepUp();
  EXPECT_LT(pool_->mapped_bytes(), shards_[0]->bytes() + dense.bytes() + (9 * kMiB));
  EXPECT_TRUE(Holds(*shards_[0], KeysFrom(0, 80'000)));
  EXPECT_TRUE(Holds(dense, KeysFrom(0, 8)));
}

TEST_F(PoolMemory, ErasedRowsGoBackToTheSystem) {
  Shard& shard = Add(Spec::Sparse("t", {.dim = 32}));
  Fill(shard, KeysFrom(0, 200'000));
  KeyList erased = KeysFrom(0, 200'000);
  KeyList kept = erased;
  std::erase_if(erased, [](uint64_t key) { return key % 10 == 0; });
  std::erase_if(kept, [](uint64_t key) { return key % 10 != 0; });
  shard.Erase(erased);
  KeepUp();
  EXPECT_LT(shard.bytes(), kept.size() * (128 + 30));
  EXPECT_LE(pool_->mapped_bytes(), 6 * kMiB);
  EXPECT_TRUE(Holds(shard, kept));

  shard.Erase(kept);
  KeepUp();
  EXPECT_EQ(shard.bytes(), 0);
  EXPECT_EQ(pool_->used_bytes(), 0);
}

TEST_F(PoolMemory, ASnapshotCostsTheRowsThatChangeAndNotTheirPages) {
  Shard& shard = Add(Spec::Sparse("t", {.dim = 16}));
  Fill(shard, KeysFrom(0, 100'000));
  const uint64_t before = pool_->used_bytes();
  auto snapshot = shard.TakeSnapshot();
  for (uint64_t key = 0; key < 100'000; key += 50) Fill(shard, {key});
  EXPECT_LT(pool_->used_bytes(), before + (before / 40));
  EXPECT_NEAR(pool_->held_bytes(), pool_->used_bytes() - before, 1000);
  snapshot.reset();
  EXPECT_EQ(pool_->used_bytes(), before);
  EXPECT_EQ(pool_->held_bytes(), 0);
}

TEST_F(PoolMemory, ADenseSnapshotHoldsEachWrittenChunkOnce) {
  Shard& shard = Add(Spec::Dense("d", {.size = 4 * Spec::kMaxChunkFloats}));
  for (const uint64_t chunk : {0, 1}) Fill(shard, {chunk});
  auto snapshot = shard.TakeSnapshot();
  for (const uint64_t chunk : {0, 0, 2}) Fill(shard, {chunk});
  EXPECT_EQ(pool_->held_bytes(), Spec::kMaxChunkFloats * sizeof(float));
  snapshot.reset();
  EXPECT_EQ(pool_->held_bytes(), 0);
}

TEST_F(PoolMemory, AFewRowsTakeLittle) {
  Shard& shard = Add(Spec::Sparse("t", {.dim = 16}));
  Fill(shard, {1, 2});
  EXPECT_LT(shard.bytes(), 256);
}

TEST(Cap, BoundsTheBytesAfterEveryWriteAtAnySize) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const bool evicts = trial % 3 != 0;
    const SparseOptions options{.dim = std::array{1U, 16U, 49U}[random() % 3],
                                .admit_after = random() % 3 == 0 ? 2U : 1U,
                                .max_bytes = static_cast<uint64_t>(1500 * std::pow(1.1, trial)),
                                .evict_at_cap = evicts,
                                .evict_by = trial % 3 == 2 ? EvictBy::kFrequency : EvictBy::kAge};
    const auto shard = NewShard(options);
    const uint64_t most = Capacity::Of(shard->spec(), 0, 1).rows;
    for (uint64_t step = 0; step < 40; ++step) {
      if (step % 7 == 3) shard->BeginPeriod(step, {});
      const uint64_t room = evicts ? 1 + (random() % most) : most - shard->rows();
      const KeyList keys = KeysFrom(random(), step < 4 ? room / 2 : room);
      for (uint32_t push = 0; push < options.admit_after; ++push)
        ASSERT_TRUE(shard->Push(keys, Floats(keys.size() * options.dim), step).ok());
      ASSERT_LE(shard->bytes(), options.max_bytes) << trial << " " << step;
      if (!evicts && step > 4) shard->Erase(std::span(keys).first(keys.size() / 2));
      ASSERT_LE(shard->bytes(), options.max_bytes) << trial << " " << step;
    }
    // The bound is not met by holding few rows.
    EXPECT_GT(most * ((4 * options.dim) + 70), options.max_bytes * 6 / 10) << trial;
  }
}

}  // namespace
}  // namespace gradwire::store
