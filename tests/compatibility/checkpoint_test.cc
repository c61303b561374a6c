// Restores stored checkpoints. That of version 1 is restored by v1/embedded.cc.
//
// The job of version 2 had two partitions, and the workers "first" and "second". In step 0 they
// halved the rate of "bias", and overflowed "sums". In step 1 they pushed what the tests below
// expect.
#include <numeric>

#include "checkpoint/manifest.h"
#include "support/job.h"

#include "base/disk.h"

namespace gradwire {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

class StoredCheckpointTest : public testing::Test {
 protected:
  // The workers have each other's ranks.
  void Restore(uint32_t partitions) {
    job_.config.partitions = partitions;
    std::vector starts = {job_.Launch(kScheduler), job_.Launch(Server(0)), job_.Launch(Server(1))};
    for (const int rank : {0, 1}) {
      Config own = job_.ConfigOf(Worker(rank));
      own.node_id = rank == 0 ? "second" : "first";
      starts.push_back(job_.Launch(Worker(rank), own));
    }
    for (const auto& start : starts) start.get().ThrowIfError();
    job_.ForEach(Role::kWorker, [](Node& node) {
      const Restored restored =
          node.Restore(GRADWIRE_SOURCE_DIR "/tests/checkpoint/samples/v2").value();
      EXPECT_EQ(restored.step, 2);
      EXPECT_EQ(restored.state.text(), node.rank() == 0 ? "cursor 1" : "cursor 0");
    });
  }
  static std::vector<float> Rows(const SparseTable& table, const std::vector<uint64_t>& keys) {
    std::vector<float> rows(keys.size() * table.dim());
    table.Pull(keys, rows).ThrowIfError();
    return rows;
  }

  TcpJob job_{{.workers = 2, .servers = 2}};
};

TEST_F(StoredCheckpointTest, TrainingGoesOnWithTheSavedRateAndMomentum) {
  Restore(5);
  job_.ForEach(Role::kWorker, [](Node& node) {
    const DenseOptions options = {
        .size = 2, .optimizer = Sgd{.lr = 1, .momentum = 0.5}, .consistency = Sync{}};
    std::vector<float> bias(2);
    EXPECT_THAT(DenseTable::Open(node, "bias", options)->PushPull(std::vector<float>(2), bias),
                Succeeds());
    EXPECT_THAT(bias, ElementsAre(-0.75, -1.5));
  });
}

TEST_F(StoredCheckpointTest, AKeyThatAwaitedAdmissionKeepsItsCount) {
  Restore(5);
  const SparseOptions options = {.dim = 2,
                                 .optimizer = Adam{.lr = 0.25},
                                 .init = Constant{1},
                                 .admit_after = 3,
                                 .evict_idle_steps = 100};
  const SparseTable users = SparseTable::Open(job_.worker(), "users", options).value();
  const auto one_update = ElementsAre(FloatNear(0.75, 1e-6), FloatNear(1.25, 1e-6));
  EXPECT_THAT(Rows(users, {7}), one_update);
  EXPECT_THAT(Rows(users, {8}), ElementsAre(1, 1));
  users.Push(std::vector<uint64_t>{8}, std::vector<float>{1, -1}).ThrowIfError();
  EXPECT_THAT(Rows(users, {8}), one_update);
}

// The keys were written from 20 down to 1 in one step, into room for three in each partition.
// Key 6 shares a partition with 4, 2 and 1.
TEST_F(StoredCheckpointTest, ACapGoesOnErasingInTheOrderOfWrites) {
  Restore(2);
  const SparseTable recent =
      SparseTable::Open(job_.worker(), "recent", {.max_bytes = 384, .evict_at_cap = true}).value();
  EXPECT_THAT(Rows(recent, {1, 2, 3, 4, 5, 6, 8}), ElementsAre(1, 2, 3, 4, 5, 0, 8));
  recent.Push(std::vector<uint64_t>{6}, std::vector<float>{6}).ThrowIfError();
  EXPECT_THAT(Rows(recent, {1, 2, 3, 4, 5, 6, 8}), ElementsAre(1, 2, 3, 0, 5, 6, 8));
}

TEST_F(StoredCheckpointTest, TheNextSaveKeepsTheIncompleteStepAndTheLineage) {
  Restore(5);
  const SparseTable sums =
      SparseTable::Open(job_.worker(), "sums", {.consistency = Sync{}}).value();
  EXPECT_THAT(Rows(sums, {1, 2}), ElementsAre(0, 3));

  const ScratchFolder folder;
  job_.ForEach(Role::kWorker,
               [&](Node& node) { EXPECT_THAT(node.Save(folder.path()), Succeeds()); });
  const std::string path = folder.path() + "/gradwire-checkpoint-000001/manifest.json";
  const checkpoint::Manifest next =
      checkpoint::DecodeManifest(ReadFile(*NewSystemDisk(), path, SIZE_MAX).value(), path).value();
  EXPECT_THAT(next.incomplete_steps, ElementsAre(0));
  ASSERT_EQ(next.lineage.size(), 2);
  EXPECT_EQ(next.lineage[1].run, 0x1d91a71ee6eaf3a3);
}

// Row k began as k. The second link pushed to 1 and 51, and erased 2 and 3. The third set 3, and
// pushed to 50, which had been seen once before.
TEST(StoredChain, OfVersion4GivesRowsMomentumAndCandidates) {
  const std::string folder = GRADWIRE_SOURCE_DIR "/tests/checkpoint/samples/v4";
  const auto cluster = LocalCluster::Start({.servers = 2, .partitions = 3}).value();
  Node& node = cluster->worker(0);
  EXPECT_EQ(node.Restore(folder).value().state.text(), "cursor");
  const SparseOptions options = {.dim = 2,
                                 .optimizer = Sgd{.lr = 1, .momentum = 0.5},
                                 .admit_after = 2,
                                 .evict_idle_steps = 100};
  const SparseTable table = SparseTable::Open(node, "rows", options).value();
  table.Push(std::vector<uint64_t>{1, 4, 51}, std::vector<float>{0, 0, 0, 0, -1, -1})
      .ThrowIfError();
  std::vector<float> rows(12);
  table.Pull(std::vector<uint64_t>{1, 2, 3, 4, 50, 51}, rows).ThrowIfError();
  EXPECT_THAT(rows, ElementsAre(3.25, 3.25, 0, 0, 9, 9, 6, 6, 1, 1, 1, 1));
  EXPECT_THAT(Reader::OpenCheckpoint(folder)->Table("grid")->shape(), ElementsAre(2, 3));
}

// The first link pushed once to 1 and 2 of "used" and 50 times to 3, set 1 of "timed", and pushed
// to 9. The second came 20 s later, pushed 50 times to 4 of "used", and set 2 of "timed".
TEST(StoredChain, OfVersion5GivesHalvesUsesAndAges) {
  const auto restored = [](const char* name, const SparseOptions& options,
                           const std::vector<uint64_t>& pushed,
                           const std::vector<uint64_t>& pulled) {
    const auto cluster = LocalCluster::Start({.partitions = 3}).value();
    const SparseTable table = SparseTable::Open(cluster->worker(0), name, options).value();
    cluster->worker(0).Restore(GRADWIRE_SOURCE_DIR "/tests/checkpoint/samples/v5").value();
    table.Push(pushed, std::vector<float>(pushed.size() * options.dim, 1)).ThrowIfError();
    std::vector<float> rows(pulled.size() * options.dim);
    table.Pull(pulled, rows).ThrowIfError();
    return rows;
  };
  std::vector<uint64_t> flood(300);
  std::iota(flood.begin(), flood.end(), 100);
  EXPECT_THAT(restored("used", {.dim = 2, .max_bytes = 2000, .evict_by = EvictBy::kFrequency},
                       flood, {1, 3, 4}),
              ElementsAre(0, 0, 50, 50, 25, 25));
  const auto timed = [&](std::chrono::seconds idle) {
    return restored("timed", {.admit_after = 2, .evict_idle_time = idle}, {9}, {1, 2, 9});
  };
  EXPECT_THAT(timed(std::chrono::hours(1)), ElementsAre(1.5, 2.5, 1));
  EXPECT_THAT(timed(std::chrono::seconds(19)), ElementsAre(0, 2.5, 0));
}

}  // namespace
}  // namespace gradwire
