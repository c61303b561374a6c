#include <future>

#include "base/hash.h"
#include "store/shard_model.h"

namespace gradwire::store {
namespace {

struct RandomCall {
  RandomCall(std::mt19937_64& random, uint32_t dim, uint64_t now)
      : keys(random() % 200), step(now + (random() % 3)), kind(random() % 8), time(10 * now) {
    // Some keys are hot, and they wrap around to take in 0 and 2^64 - 1.
    for (uint64_t& key : keys) key = (random() % (random() % 2 == 0 ? 40 : 4000)) - 20;
    floats = RandomFloats(random, keys.size() * dim);
  }

  bool RunOn(Shard& shard) const {
    if (kind == 0) shard.Erase(keys);
    if (kind == 1) shard.Expire({step, time});
    if (kind == 2) return shard.Set(keys, floats, step).ok();
    if (kind == 3) return shard.Add(keys, floats, step).ok();
    return kind < 4 || shard.Push(keys, floats, step).ok();
  }

  bool RunOn(ShardModel& model) const {
    using enum ShardModel::Write;
    if (kind == 0) std::ranges::for_each(keys, [&](uint64_t key) { model.Erase(key); });
    if (kind == 1) model.Expire({step, time});
    if (kind == 2) return model.Apply(kSet, keys, floats, step);
    return kind < 2 || model.Apply(kind == 3 ? kAdd : kPush, keys, floats, step);
  }

  KeyList keys;
  Floats floats;
  uint64_t step;
  uint64_t kind;
  uint64_t time;
};

class EachPolicy : public testing::TestWithParam<SparseOptions> {};

INSTANTIATE_TEST_SUITE_P(
    All, EachPolicy,
    testing::Values(
        SparseOptions{.dim = 1}, SparseOptions{.dim = 16, .init = Uniform{}},
        SparseOptions{.dim = 3, .admit_after = 3}, SparseOptions{.dim = 3, .evict_idle_steps = 9},
        SparseOptions{.max_bytes = 20000},
        SparseOptions{.admit_after = 2, .evict_idle_steps = 20, .max_bytes = 30000},
        SparseOptions{.dim = 2, .admit_after = 2, .max_bytes = 60000, .evict_at_cap = true},
        SparseOptions{.admit_after = 2, .evict_idle_time = std::chrono::milliseconds(55)},
        SparseOptions{.max_bytes = 20000, .evict_by = EvictBy::kFrequency},
        SparseOptions{.dim = 3,
                      .admit_after = 2,
                      .evict_idle_steps = 30,
                      .max_bytes = 30000,
                      .evict_by = EvictBy::kFrequency,
                      .evict_idle_time = std::chrono::milliseconds(200)}),
    [](const auto& param_info) { return std::to_string(param_info.index); });

TEST_P(EachPolicy, MatchesAMapAndSoDoItsOldSnapshots) {
  std::mt19937_64 random(1);
  auto shard = NewShard(GetParam());
  ShardModel model(shard->spec());
  std::vector<std::pair<std::unique_ptr<Snapshot>, ModelRows>> held(3);
  for (uint64_t i = 0; i < 300; ++i) {
    const RandomCall call(random, GetParam().dim, i / 3);
    ASSERT_EQ(call.RunOn(*shard), call.RunOn(model)) << i;
    if (random() % 4 == 0) TidyUp(*shard);
    ASSERT_EQ(shard->HoldsExpired() ? shard->TakeSnapshot()->rows() : shard->rows(), model.rows())
        << i;
    for (const uint64_t key : std::span(call.keys).first(call.keys.size() / 16)) {
      ASSERT_EQ(Pulled(*shard, {key}), model.Pull(key)) << i;
    }
    if (i % 20 != 19) continue;
    auto& [snapshot, contents] = held[random() % held.size()];
    ASSERT_TRUE(snapshot == nullptr || ContentsOf(*snapshot) == contents) << i;
    snapshot = shard->TakeSnapshot();
    contents = model.Contents();
  }
  shard.reset();
  for (const auto& [snapshot, contents] : held) EXPECT_TRUE(ContentsOf(*snapshot) == contents);
}

TEST_P(EachPolicy, ACopyFromASnapshotBehavesTheSameFromThenOnWheneverItIsTidied) {
  for (const FloatType storage : {FloatType::kFloat32, FloatType::kFloat16}) {
    SparseOptions options = GetParam();
    options.optimizer = Adam{};
    options.storage = storage;
    std::mt19937_64 random(2);
    const auto shard = NewShard(options);
    auto copy = NewShard(options);
    Moment now;
    for (uint64_t i = 0; i < 300; ++i) {
      if (i == 90) SetLearningRate(*shard, 0.5);
      if (i == 90 || i == 200) copy = Restored(*shard->TakeSnapshot(Extent::kStored), now);
      const RandomCall call(random, options.dim, i / 3);
      if (call.kind == 1) now = {call.step, call.time};
      ASSERT_EQ(call.RunOn(*shard), call.RunOn(*copy)) << i;
      ASSERT_EQ(Pulled(*shard, call.keys), Pulled(*copy, call.keys)) << i;
      for (uint64_t left = random() % 3; left > 0; --left) copy->Tidy();
    }
    EXPECT_TRUE(ContentsOf(*shard->TakeSnapshot()) == ContentsOf(*copy->TakeSnapshot()));
    EXPECT_EQ(shard->Scan(0).keys, copy->Scan(0).keys);
  }
}

TEST(SparseShard, SnapshotsAreReadAndDroppedWhileWritesGoOn) {
  const auto shard = NewShard({.dim = 4});
  const KeyList keys = KeysFrom(0, 3000);
  const Floats ones(keys.size() * 4, 1);
  std::vector<std::future<bool>> readers;
  for (int round = 1; round <= 40; ++round) {
    ASSERT_TRUE(shard->Push(keys, ones, round).ok());
    shard->Erase(KeysFrom(round * 10000UL, 3000));
    ASSERT_TRUE(
        shard->Set(KeysFrom((round + 1) * 10000UL, 3000), Floats(ones.size(), round), round).ok());
    if (round % 4 != 0) continue;
    readers.push_back(
        std::async(std::launch::async, [round, held = shard->TakeSnapshot()]() mutable {
          const ModelRows rows = ContentsOf(*std::exchange(held, nullptr));
          const auto whole = [&](const auto& row) { return row.second.values == Floats(4, round); };
          return rows.size() == 6000 && std::ranges::all_of(rows, whole);
        }));
  }
  for (auto& reader : readers) EXPECT_TRUE(reader.get());
}

TEST(SparseShard, AScanSeesEachLastingRowOnceThroughGrowth) {
  const auto shard = NewShard({.dim = 500});
  const auto add = [&](const KeyList& keys) {
    Floats values;
    for (const uint64_t key : keys) values.resize(values.size() + 500, static_cast<float>(key));
    return shard->Set(keys, values, 0).ok();
  };
  ASSERT_TRUE(add(KeysFrom(0, 2000)));
  KeyList seen;
  uint64_t pages = 0;
  for (std::optional<uint64_t> from = 0; from;) {
    const ScanPage page = shard->Scan(*from);
    EXPECT_LE(page.values.size() * sizeof(float), 1 << 20);
    EXPECT_EQ(page.values.back(), page.keys.back());
    std::ranges::copy_if(page.keys, std::back_inserter(seen),
                         [](uint64_t key) { return key < 2000; });
    ASSERT_TRUE(add(KeysFrom(++pages * 2000, 300)));
    from = page.next;
  }
  std::ranges::sort(seen);
  EXPECT_EQ(seen, KeysFrom(0, 2000));
  EXPECT_GT(pages, 3);
  EXPECT_EQ(ContentsOf(*shard->TakeSnapshot()).size(), shard->rows());
}

uint64_t Unmix(uint64_t x) {
  x = (x ^ (x >> 31) ^ (x >> 62)) * 0x319642b2d24d8ec3;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96de1b173f119089;
  return x ^ (x >> 30) ^ (x >> 60);
}

TEST(SparseShard, KeysWhoseHashesCollideCostBoundedMemory) {
  KeyList keys = KeysFrom(0, 1500);
  for (uint64_t& key : keys) key = Unmix(key << 7);
  ASSERT_EQ(Mix(keys[1]), 128);
  const auto shard = NewShard(SparseOptions{});
  ASSERT_TRUE(shard->Push(keys, Floats(1500, 1), 0).ok());
  shard->Erase(std::span(keys).first(100));
  shard->Erase(std::span(keys).last(100));
  ASSERT_TRUE(shard->Push(keys, Floats(1500, 1), 0).ok());
  EXPECT_EQ(std::ranges::count(Pulled(*shard, keys), 2), 1300);
  EXPECT_EQ(shard->Scan(0).keys, keys);
  EXPECT_EQ(ContentsOf(*shard->TakeSnapshot()).size(), 1500);
  EXPECT_LT(shard->bytes(), 20 << 20);
}

TEST(SparseShard, TakesNoMemoryUntilWrittenAndReusesErasedRows) {
  const auto shard = NewShard({.dim = 16, .init = Constant{1}});
  EXPECT_EQ(Pulled(*shard, {5}), Floats(16, 1));
  EXPECT_EQ(shard->bytes(), 0);
  for (uint64_t round = 0; round < 20; ++round) {
    const KeyList keys = KeysFrom(round * 500, 500);
    ASSERT_TRUE(shard->Push(keys, Floats(8000), 0).ok());
    shard->Erase(keys);
  }
  EXPECT_LT(shard->bytes(), 500 * (64 + 24));
}

TEST(SparseShard, ARowCostsAtMost24BytesMoreAtEverySize) {
  const auto shard = NewShard(SparseOptions{});
  for (uint64_t rows = 10000; rows <= 400000; rows += 10000) {
    ASSERT_TRUE(shard->Push(KeysFrom(rows, 10000), Floats(10000), 0).ok());
    if (rows >= 100000) {
      EXPECT_LE(shard->bytes(), rows * (4 + 24));
    }
  }
}

TEST(SparseShard, AtItsCapItRefusesOnlyNewRows) {
  const Spec spec = Spec::Sparse("users", {.dim = 2, .max_bytes = 4UL * 100 * 32});
  const auto shard = Shard::Create(spec, 4, {}, NewPagePool()).value();
  ASSERT_TRUE(shard->Push(KeysFrom(0, 100), Floats(200, 1), 0).ok());
  const Status refused = shard->Push(KeysFrom(99, 2), Floats(4, 1), 0);
  EXPECT_EQ(refused.code(), Code::kResourceExhausted);
  EXPECT_THAT(refused.message(),
              testing::AllOf(HasSubstr("\"users\""), HasSubstr("raise max_bytes")));
  ASSERT_TRUE(shard->Push(KeysFrom(98, 2), Floats(4, 1), 0).ok());
  EXPECT_THAT(Pulled(*shard, {99, 100}), ElementsAre(2, 2, 0, 0));
}

// A row of one float is charged 64 bytes in a table that evicts.
SparseOptions RoomFor(uint64_t rows) { return {.max_bytes = rows * 64, .evict_at_cap = true}; }

void PushEach(Shard& shard, const KeyList& keys, uint64_t step) {
  for (const uint64_t key : keys) ASSERT_TRUE(shard.Push({&key, 1}, Floats{1}, step).ok());
}

KeyList KeysIn(const Shard& shard) {
  KeyList keys = shard.Scan(0).keys;
  std::ranges::sort(keys);
  return keys;
}

TEST(SparseShard, ACapKeepsTheRowsWrittenLastWhateverTheirSteps) {
  const auto shard = NewShard(RoomFor(3));
  PushEach(*shard, {9, 8, 7, 9, 1}, 0);
  EXPECT_THAT(KeysIn(*shard), ElementsAre(1, 7, 9));
  PushEach(*shard, {20, 21, 22}, 50);
  PushEach(*shard, {3, 2}, 4);
  EXPECT_THAT(KeysIn(*shard), ElementsAre(2, 3, 22));
}

TEST(SparseShard, ACapKeepsTheCandidatesSeenLast) {
  const auto shard = NewShard({.admit_after = 2, .max_bytes = 4UL * 3 * 64});
  PushEach(*shard, {9, 8, 7, 1, 1, 8, 9}, 0);
  EXPECT_THAT(KeysIn(*shard), ElementsAre(1, 8));
}

TEST(SparseShard, TheOrderSurvivesLoadingInAnyOrderAndTicksThatOverflow) {
  const auto shard = NewShard(RoomFor(3));
  const uint64_t last = StampOf(1) - 1;
  ASSERT_TRUE(shard->Load({{5}, {1}, {}, {last}}).ok());
  ASSERT_TRUE(shard->Load({{6, 7}, {1, 1}, {}, {last - 1, last - 2}}).ok());
  PushEach(*shard, {2, 1}, 0);
  EXPECT_THAT(KeysIn(*shard), ElementsAre(1, 2, 5));
  PushEach(*shard, {3, 4}, 0);
  EXPECT_THAT(KeysIn(*shard), ElementsAre(1, 3, 4));
}

TEST(SparseShard, ACopyExpiresAlikeThoughTheLatestRowWasErased) {
  SparseOptions options = RoomFor(3);
  options.evict_idle_steps = 5;
  const auto shard = NewShard(options);
  PushEach(*shard, {1}, 10);
  shard->Erase(KeyList{1});
  const auto copy = Restored(*shard->TakeSnapshot());
  for (Shard* replica : {shard.get(), copy.get()}) {
    PushEach(*replica, {2}, 3);
    replica->Expire({15});
    EXPECT_TRUE(replica->Has(2));
    replica->Expire({16});
    EXPECT_FALSE(replica->Has(2));
  }
}

TEST(SparseShard, RetuningKeepsRowsAndTheRateAndMovesTheCap) {
  SparseOptions options = RoomFor(3);
  options.optimizer = Sgd{.lr = 1};
  const auto shard = NewShard(options);
  SetLearningRate(*shard, 2);
  PushEach(*shard, {1, 2}, 0);
  options.max_bytes = RoomFor(4).max_bytes;
  options.optimizer = Sgd{.lr = 7};
  shard->TakeSpec(shard->spec().OpenedAs(Spec::Sparse("t", options), false).value());
  EXPECT_EQ(shard->spec().learning_rate(), 7);
  PushEach(*shard, {3, 4, 5}, 0);
  EXPECT_THAT(Pulled(*shard, {1, 2, 3, 4, 5}), ElementsAre(0, -2, -2, -2, -2));
}

TEST(SparseShard, LoadValuesPassesTheCapAndAdmissionAndResetsState) {
  const auto shard = NewShard(
      {.optimizer = Adagrad{.lr = 1}, .admit_after = 2, .evict_idle_steps = 9, .max_bytes = 1});
  PushEach(*shard, {1, 1, 1}, 0);
  ASSERT_TRUE(shard->LoadValues({{1, 2, 3}, {10, 20, 30}}).ok());
  PushEach(*shard, {1, 2}, 0);
  EXPECT_THAT(Pulled(*shard, {1, 2, 3}), ElementsAre(9, 19, 30));
  for (const RowBatch& batch : {RowBatch{{4}, {1, 2}}, RowBatch{{}, {1}}, RowBatch{{4}, {1}, {1}},
                                RowBatch{{4}, {1}, {}, {1, 2}}, RowBatch{{4}, {1}, {}, {}, {1}}}) {
    EXPECT_EQ(shard->LoadValues(batch).code(), Code::kInvalidArgument);
  }
  EXPECT_EQ(shard->rows(), 3);
}

TEST(SparseShard, LoadRefusesBatchesOfOtherSizes) {
  const auto shard = NewShard({.dim = 2, .optimizer = RowwiseAdagrad{}, .admit_after = 2});
  for (const RowBatch& batch :
       {RowBatch{{1}, {1}, {1}}, RowBatch{{1}, {1, 2}}, RowBatch{{1}, {1, 2}, {1}, {1}},
        RowBatch{{1}, {}, {}, {}, {1}}, RowBatch{{1}, {}, {}, {1}, {1, 1}}}) {
    EXPECT_EQ(shard->Load(batch).code(), Code::kInvalidArgument);
  }
  EXPECT_EQ(shard->bytes(), 0);
}

}  // namespace
}  // namespace gradwire::store
