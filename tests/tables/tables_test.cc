#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <random>

#include "client/table_call.h"
#include "support/job.h"

namespace gradwire {
namespace {

using testing::Each;
using testing::ElementsAre;
using Floats = std::vector<float>;
using KeyList = std::vector<uint64_t>;

Floats Rows(const SparseTable& table, const KeyList& keys) {
  Floats rows(keys.size() * table.dim(), -1);
  EXPECT_THAT(table.Pull(keys, rows), Succeeds());
  return rows;
}

Floats Whole(const DenseTable& table) {
  Floats values(table.size(), -1);
  EXPECT_THAT(table.Pull(values), Succeeds());
  return values;
}

using SharingTest = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(WithAndWithout, SharingTest, testing::Bool());

TEST_P(SharingTest, ASmallCallPassesALargeOneOnAnotherTable) {
  TcpJob job({.workers = 1, .servers = 1, .lanes = 1});
  job.config.share_memory = GetParam();
  Node& node = job.Start().worker();
  const auto sparse = SparseTable::Open(node, "sparse", {.dim = 1}).value();
  const auto dense = DenseTable::Open(node, "dense", {.size = 8 << 20}).value();
  const Buffer ones = Buffer::Adopt(Floats(dense.size(), 1));
  Floats pulled(dense.size());
  Mailbox<std::string> completed;
  const auto as = [&](const char* name) {
    return CallOptions{.callback = [&completed, name](const auto&) { completed.Put(name); }};
  };
  // The loop stands still during a callback, so all of these are queued before any goes on.
  const auto submit = [&](const auto&) {
    dense.PushAsync(ones, as("large push"));
    dense.PullAsync(pulled, as("large pull"));
    sparse.PushAsync(KeyList{7}, Floats{1}, as("small push"));
  };
  sparse.PushAsync(KeyList{7}, Floats{1}, {.callback = submit});
  for (const char* name : {"small push", "large push", "large pull"})
    EXPECT_EQ(completed.Take(), name);
  EXPECT_TRUE(pulled == Floats(dense.size(), 1));
  EXPECT_THAT(Rows(sparse, {7}), ElementsAre(2));
}

TEST_P(SharingTest, ACallThatIsCancelledTouchesNoBorrowedMemory) {
  TcpJob job({.workers = 1, .servers = 1, .lanes = 1});
  job.config.share_memory = GetParam();
  Node& node = job.Start().worker();
  const auto dense = DenseTable::Open(node, "dense", {.size = 4 << 20}).value();
  Floats ones(dense.size(), 1);
  Floats pulled(dense.size());
  Floats sums(dense.size());
  for (int round = 0; round < 20; ++round) {
    for (size_t i = 0; i < ones.size(); i += 1000) ones[i] = 1;
    const RequestId id = round % 2 == 0 ? dense.PushAsync(ones) : dense.PullAsync(pulled);
    std::ignore = node.WaitFor(id, std::chrono::microseconds(100 * round));
    node.Cancel(id);
    std::ignore = node.Wait(id);
    for (size_t i = 0; i < ones.size(); i += 1000) ones[i] = pulled[i] = 1e6;
    ASSERT_THAT(dense.Pull(sums), Succeeds());
    for (size_t i = 0; i < ones.size(); i += 1000) ASSERT_TRUE(sums[i] <= 10 && pulled[i] == 1e6);
  }
}

TEST_P(SharingTest, WithBackupsAPushPullShowsNoLaterWrite) {
  TcpJob job({.workers = 1, .servers = 2, .replicas = 2, .lanes = 1});
  job.config.share_memory = GetParam();
  Node& node = job.Start().worker();
  const auto table = SparseTable::Open(node, "sparse", {.dim = 1}).value();
  const KeyList key = {7};
  for (int round = 0; round < 20; ++round) {
    Floats pulled(1);
    const RequestId first = table.PushPullAsync(key, Floats{1}, pulled);
    ASSERT_THAT(table.Push(key, Floats{10}), Succeeds());
    ASSERT_THAT(node.Wait(first), Succeeds());
    ASSERT_EQ(pulled[0], 11 * round + 1);
  }
}

TEST_P(SharingTest, AGradientAndItsOutputMayBeTheSameMemory) {
  TcpJob job({.workers = 1, .servers = 1, .lanes = 1});
  job.config.share_memory = GetParam();
  const auto dense = DenseTable::Open(job.Start().worker(), "dense", {.size = 4 << 20}).value();
  Floats values(dense.size(), 1);
  for (int round = 0; round < 4; ++round) ASSERT_THAT(dense.PushPull(values, values), Succeeds());
  EXPECT_TRUE(values == Floats(dense.size(), 8));
}

TEST_P(SharingTest, ALargePushWithOneBadGradientAtItsEndChangesNothing) {
  TcpJob job({.workers = 1, .servers = 1, .lanes = 1});
  job.config.share_memory = GetParam();
  const auto table = SparseTable::Open(job.Start().worker(), "sparse", {.dim = 16}).value();
  KeyList keys(20'000);
  std::iota(keys.begin(), keys.end(), 0);
  Floats gradients(keys.size() * 16, 1);
  ASSERT_THAT(table.Push(keys, gradients), Succeeds());
  gradients.back() = NAN;
  EXPECT_THAT(table.Push(keys, gradients), FailsWith(Code::kInvalidArgument, "key 19999"));
  EXPECT_TRUE(Rows(table, keys) == Floats(gradients.size(), 1));
}

TEST_P(SharingTest, FourWorkersPushOnesToThreeServers) {
  TcpJob job({.workers = 4, .servers = 3, .lanes = 2});
  job.config.share_memory = GetParam();
  job.Start().ForEach(Role::kWorker, [](Node& node) {
    const auto sparse = SparseTable::Open(node, "sparse", {.dim = 3}).value();
    const auto dense = DenseTable::Open(node, "dense", {.size = 300'001}).value();
    KeyList keys(1000);
    std::iota(keys.begin(), keys.end(), 0);
    const Buffer ones = Buffer::Adopt(Floats(dense.size(), 1));
    for (int round = 0; round < 25; ++round) {
      sparse.PushAsync(keys, Floats(3000, 1));
      dense.PushAsync(ones);
    }
    // A pull comes after the same worker's pushes, though nobody waited for those.
    EXPECT_THAT(Rows(sparse, keys), Each(testing::Ge(25)));
    EXPECT_THAT(Whole(dense), Each(testing::Ge(25)));
    EXPECT_THAT(node.Barrier(), Succeeds());
    EXPECT_THAT(Rows(sparse, keys), Each(100));
    EXPECT_THAT(Whole(dense), Each(100));

    // Small consecutive ids are spread evenly.
    const std::vector<TableUsage> usage = sparse.Usage().value();
    EXPECT_THAT(usage, testing::SizeIs(3));
    for (const TableUsage& server : usage) EXPECT_NEAR(server.rows, 333, 60);
    for (const TableUsage& server : dense.Usage().value()) EXPECT_GT(server.bytes, 0);
  });
  job.Finish();
}

class LocalTablesTest : public testing::Test {
 protected:
  Node& node() { return cluster_->worker(); }
  SparseTable Sparse(const SparseOptions& options) {
    return SparseTable::Open(node(), "t", options).value();
  }

  std::unique_ptr<LocalCluster> cluster_ =
      LocalCluster::Start({.workers = 2, .servers = 2}).value();
};

TEST_F(LocalTablesTest, RandomCallsAgreeWithAMap) {
  const SparseTable table = Sparse({.dim = 2, .init = Constant{5}});
  std::mt19937_64 random(1);
  std::map<uint64_t, Floats> model;
  const auto row = [&](uint64_t key) -> Floats& {
    return model.try_emplace(key, 2, 5.0F).first->second;
  };
  for (int round = 0; round < 300; ++round) {
    KeyList keys(random() % 200);
    for (uint64_t& key : keys) key = random() % 150 - 50;  // 0 and 2^64-1 are among them.
    Floats values(keys.size() * 2);
    for (float& value : values) value = static_cast<float>(random() % 9);
    Floats out(values.size());
    const uint64_t kind = random() % 4;
    for (size_t i = 0; i < values.size(); ++i) {
      float& value = row(keys[i / 2])[i % 2];
      value = kind == 0 ? values[i] : value + values[i];
    }
    if (kind == 1) {
      for (const uint64_t key : keys) model.erase(key);
    }
    ASSERT_THAT(kind == 0   ? table.Set(keys, values)
                : kind == 1 ? table.Erase(keys)
                : kind == 2 ? table.Push(keys, values)
                            : table.PushPull(keys, values, out),
                Succeeds());
    if (kind != 3) out = Rows(table, keys);
    for (size_t i = 0; i < out.size(); ++i)
      ASSERT_EQ(out[i], kind == 1 ? 5 : row(keys[i / 2])[i % 2]);
  }
  std::map<uint64_t, Floats> scanned;
  EXPECT_THAT(table.Scan([&](auto keys, auto values) {
    for (size_t i = 0; i < keys.size(); ++i) scanned[keys[i]] = {values[2 * i], values[2 * i + 1]};
  }),
              Succeeds());
  EXPECT_EQ(scanned, model);
}

TEST_F(LocalTablesTest, ABatchOfManyChunksArrivesWhole) {
  const auto cluster = LocalCluster::Start({.partitions = 2}).value();
  const auto table = SparseTable::Open(cluster->worker(), "wide", {.dim = 64}).value();
  KeyList keys(30'000);
  std::iota(keys.begin(), keys.end(), 0);
  Floats values(keys.size() * 64);
  std::iota(values.begin(), values.end(), 0.0F);
  EXPECT_THAT(table.Push(keys, values), Succeeds());
  EXPECT_TRUE(Rows(table, keys) == values);
}

TEST(KeyPlanTest, IsSharedOnlyForTheSameKeysAndTheSameOrderOfPartitions) {
  ps::RecentPlans plans;
  ps::Sharding sharding{.partitions = 2, .order = {0, 1}};
  KeyList keys = {5, 1, 5, 9};
  const auto first = plans.For(sharding, {keys});
  keys[2] = 6;
  const auto second = plans.For(sharding, {keys});
  EXPECT_THAT(first->keys, testing::UnorderedElementsAre(1, 5, 9));
  EXPECT_THAT(second->keys, testing::UnorderedElementsAre(1, 5, 6, 9));
  EXPECT_EQ(plans.For(sharding, {KeyList{5, 1, 5, 9}}), first);
  EXPECT_EQ(plans.For(sharding, {keys}), second);

  sharding.order = {1, 0};
  const auto moved = plans.For(sharding, {keys});
  EXPECT_NE(moved, second);
  EXPECT_EQ(moved->keys, ps::KeyPlan::Make(sharding, {keys})->keys);
}

TEST(InProcessTest, APushKeepsItsBufferAlive) {
  const auto cluster = LocalCluster::Start({}).value();
  Node& node = cluster->worker(0);
  const auto dense = DenseTable::Open(node, "dense", {.size = 16 << 20}).value();
  const RequestId id = dense.PushAsync(Buffer::Adopt(Floats(dense.size(), 1)));
  ASSERT_THAT(node.Wait(id), Succeeds());
  EXPECT_TRUE(Whole(dense) == Floats(dense.size(), 1));
}

TEST_F(LocalTablesTest, RepeatedKeysAreSummedBeforeTheOptimizer) {
  const SparseTable table = Sparse({.optimizer = Adagrad{.lr = 1}});
  EXPECT_THAT(table.Push(KeyList{7, 7}, Floats{1, 2}), Succeeds());
  EXPECT_THAT(Rows(table, {7}), ElementsAre(testing::FloatEq(-1)));
}

TEST_F(LocalTablesTest, TheLearningRateChanges) {
  const auto table = DenseTable::Open(node(), "d", {.size = 2, .optimizer = Sgd{.lr = 1}}).value();
  Floats out(2);
  EXPECT_THAT(table.Set(Floats{10, 20}), Succeeds());
  EXPECT_THAT(table.Push(Floats{1, 2}), Succeeds());
  EXPECT_THAT(table.SetLearningRate(0.5), Succeeds());
  EXPECT_THAT(table.PushPull(Floats{2, 2}, out), Succeeds());
  EXPECT_THAT(out, ElementsAre(8, 17));
  EXPECT_THAT(table.SetLearningRate(-1), FailsWith(Code::kInvalidArgument, "learning rate"));
}

TEST_F(LocalTablesTest, SixteenBitsTravelAndThirtyTwoAreStored) {
  for (const WireType type : {WireType::kFloat16, WireType::kBFloat16}) {
    const auto id = static_cast<int>(type);
    const auto table = SparseTable::Open(node(), StrCat("s", id), {.dim = 3, .wire = type}).value();
    EXPECT_THAT(table.Set(KeyList{1}, Floats{4096, 0, 0}), Succeeds());
    EXPECT_THAT(table.Push(KeyList{1, 1}, Floats{0.5, 1, 2, 0.5, 1, 1}), Succeeds());
    EXPECT_THAT(Rows(table, {1}), ElementsAre(4096, 2, 3));
    Floats stored;
    EXPECT_THAT(table.Scan([&](auto, auto values) { stored.assign(values.begin(), values.end()); }),
                Succeeds());
    EXPECT_THAT(stored, ElementsAre(4097, 2, 3));

    const auto dense =
        DenseTable::Open(node(), StrCat("d", id), {.size = 5001, .wire = type}).value();
    EXPECT_THAT(dense.Push(Buffer::Adopt(Floats(5001, 1.5))), Succeeds());
    EXPECT_THAT(Whole(dense), Each(1.5));
  }
}

TEST_F(LocalTablesTest, ANonFiniteGradientIsRefusedByTableAndKey) {
  const SparseTable table = Sparse({});
  const Status alone = table.Push(KeyList{42}, Floats{NAN});
  EXPECT_THAT(alone, FailsWith(Code::kInvalidArgument, "key 42 of table \"t\" is NaN"));
  EXPECT_EQ(alone.outcome(), Outcome::kNotApplied);
  const Status among = table.Push(KeyList{1, 2, 3, 42}, Floats{1, 1, 1, INFINITY});
  EXPECT_EQ(among.outcome(), Outcome::kNotApplied);
  // Each of these is finite by itself.
  EXPECT_THAT(table.Push(KeyList{1, 2, 2}, Floats{1, 3e38F, 3e38F}),
              FailsWith(Code::kInvalidArgument, "key 2"));
  const auto half = SparseTable::Open(node(), "h", {.wire = WireType::kFloat16}).value();
  EXPECT_THAT(half.Push(KeyList{1, 2, 3}, Floats{1, 1e5, 1}),
              FailsWith(Code::kInvalidArgument, "wire type"));
  EXPECT_THAT(Rows(table, {1, 2, 3}), Each(0));
  EXPECT_THAT(Rows(half, {1, 2, 3}), Each(0));
  EXPECT_THAT(table.Push(KeyList{42}, Floats{2}), Succeeds());
  EXPECT_THAT(Rows(table, {42}), ElementsAre(2));

  const auto unchecked = SparseTable::Open(node(), "u", {.check_finite = false}).value();
  EXPECT_THAT(unchecked.Push(KeyList{1}, Floats{INFINITY}), Succeeds());
}

TEST_F(LocalTablesTest, MistakesAreNamed) {
  const SparseTable table = Sparse({.dim = 4});
  EXPECT_THAT(table.Push(KeyList{1, 2}, Floats(7)),
              FailsWith(Code::kInvalidArgument, "needs 8 floats"));
  EXPECT_THAT(SparseTable::Open(cluster_->worker(1), "t", {.dim = 8}),
              FailsWith(Code::kFailedPrecondition, "dim"));
  EXPECT_THAT(SparseTable::Open(cluster_->server(0), "t", {}),
              FailsWith(Code::kFailedPrecondition, "only a worker"));
  EXPECT_THAT(
      SparseTable::Open(node(), "c", {.optimizer = CustomOptimizer{"lion"}}).status().ToString(),
      testing::HasSubstr("lion"));
  EXPECT_THAT(SparseTable::Open(node(), "c", {}), Succeeds());
}

TEST_F(LocalTablesTest, ATableAtItsCapRefusesNewRows) {
  const SparseTable table = Sparse({.max_bytes = 1 << 16});
  KeyList keys(100'000);
  std::iota(keys.begin(), keys.end(), 0);
  EXPECT_THAT(table.Push(keys, Floats(keys.size(), 1)),
              FailsWith(Code::kResourceExhausted, "\"t\""));
}

TEST(CustomOptimizerTest, AnExceptionFailsTheCallAndNotTheServer) {
  const auto cluster =
      LocalCluster::Start({}, [](Node& node) {
        const auto factory =
            [](const CustomOptimizer& settings) -> Result<std::unique_ptr<UpdateRule>> {
          throw std::out_of_range("no parameters for " + settings.name);
        };
        EXPECT_THAT(node.RegisterOptimizer("lion", factory), Succeeds());
      }).value();
  EXPECT_THAT(SparseTable::Open(cluster->worker(), "t", {.optimizer = CustomOptimizer{"lion"}}),
              FailsWith(Code::kInvalidArgument, "no parameters for lion"));
  EXPECT_THAT(cluster->Finish(), Succeeds());
}

TEST(LocalEvictionTest, IdleRowsGoAsTheJobSteps) {
  const auto cluster = LocalCluster::Start().value();
  Node& node = cluster->worker();
  const auto table =
      SparseTable::Open(node, "t", {.admit_after = 2, .evict_idle_steps = 2}).value();
  EXPECT_THAT(table.Push(KeyList{1, 2, 3}, Floats{1, 1, 1}), Succeeds());
  EXPECT_THAT(table.Push(KeyList{1, 2}, Floats{1, 1}), Succeeds());
  EXPECT_THAT(Rows(table, {1, 2, 3}), ElementsAre(1, 1, 0));
  for (int step = 0; step < 3; ++step) {
    EXPECT_THAT(table.Push(KeyList{2}, Floats{1}), Succeeds());
    EXPECT_THAT(node.Step(), Succeeds());
  }
  EXPECT_THAT(Rows(table, {1, 2}), ElementsAre(0, 4));
  EXPECT_THAT(cluster->Finish(), Succeeds());
}

}  // namespace
}  // namespace gradwire
