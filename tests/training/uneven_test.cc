// Workers that take different numbers of steps.
#include "checkpoint/folder.h"
#include "support/scalars.h"

namespace gradwire {
namespace {

TEST(AlignTest, GivesWhatPaddingWithEmptyStepsGives) {
  const auto train = [](bool pads) {
    float result = 0;
    RunJob({.workers = 3, .servers = 2}, [&](Node& node) {
      const auto mean =
          SparseTable::Open(node, "mean", {.optimizer = Sgd{.lr = 0.3}, .consistency = Sync{}})
              .value();
      for (uint64_t epoch = 1; epoch <= 3; ++epoch) {
        for (uint64_t batch = 0; batch < 3 * ((node.rank() + epoch) % 3); ++batch) {
          EXPECT_THAT(PushTo(mean, ValueAt(mean) - 1 - node.rank()), Succeeds());
          EXPECT_THAT(node.Step(), Succeeds());
        }
        while (pads && node.steps() < 6 * epoch) ASSERT_THAT(node.Step(), Succeeds());
        EXPECT_THAT(pads ? node.Barrier() : node.Align(), Succeeds());
        EXPECT_EQ(node.steps(), 6 * epoch);
      }
      if (node.rank() == 0) result = ValueAt(mean);
    });
    return result;
  };
  EXPECT_EQ(train(false), train(true));
}

TEST(AlignTest, ASaveDoesNotWaitForAPullThatWaitsForIt) {
  const ScratchFolder folder;
  RunJob({.workers = 2}, [&](Node& node) {
    CountTo(node, 1 + node.rank());
    const uint64_t key = 0;
    float total = 0;
    std::optional<RequestId> ahead;
    if (node.rank() == 1) ahead = OpenTotal(node).PullAsync({&key, 1}, {&total, 1});
    EXPECT_THAT(node.Save(folder.path(), Buffer::Copy("state")), Succeeds());
    if (!ahead) return;
    EXPECT_THAT(node.Wait(*ahead), Succeeds());
    EXPECT_EQ(total, 3);
  });
}

TEST(AlignTest, EndsAnOpenStepAndFreesOtherGroups) {
  RunJob({.workers = 2, .worker_groups = 2}, [](Node& node) {
    const auto stale = SparseTable::Open(node, "t", {.consistency = BoundedStaleness{1}}).value();
    for (int step = 0; step < 9 * node.rank(); ++step) {
      ValueAt(stale);
      EXPECT_THAT(node.Step(), Succeeds());
    }
    EXPECT_THAT(PushTo(OpenTotal(node), 1), Succeeds());
    EXPECT_THAT(node.Align(), Succeeds());
    EXPECT_EQ(node.steps(), 10);
    EXPECT_EQ(ValueAt(OpenTotal(node)), 2);
  });
}

TEST(UnevenSaveTest, HoldsTheStepOfAWorkerThatIsAheadOrHasFinished) {
  for (const bool finishes : {false, true}) {
    const ScratchFolder folder;
    TcpJob job({.workers = 2, .servers = 2});
    job.Start().ForEach({}, [&](Node& node) {
      if (node.role() == Role::kWorker) CountTo(node, 2 + node.rank());
      if (node.id() == Worker(0) || (node.id() == Worker(1) && !finishes)) {
        EXPECT_THAT(node.Save(folder.path()), Succeeds());
        EXPECT_EQ(node.steps(), 3);
      }
      EXPECT_THAT(node.Finish(), Succeeds());
    });
    RunJob({}, [&](Node& node) {
      EXPECT_EQ(node.Restore(folder.path())->step, 3);
      EXPECT_EQ(ValueAt(OpenTotal(node)), 5);
    });
  }
}

TEST(UnevenSaveTest, AWorkerThatNeverStepsStopsNeitherEvictionNorCheckpoints) {
  const ScratchFolder folder;
  const SparseOptions options{.evict_idle_steps = 5};
  RunJob({.workers = 2}, [&](Node& node) {
    const auto table = SparseTable::Open(node, "t", options).value();
    for (uint64_t step = 0; step < 20 && node.rank() == 0; ++step) {
      EXPECT_THAT(PushTo(table, 1, step), Succeeds());
      EXPECT_THAT(node.Step(), Succeeds());
    }
    EXPECT_THAT(node.Barrier(), Succeeds());
    // What the laggard writes is as young as what the leader does.
    EXPECT_THAT(node.rank() == 1 ? PushTo(table, 1, 100) : Status(), Succeeds());
    EXPECT_THAT(node.Barrier(), Succeeds());
    EXPECT_THAT(node.rank() == 0 ? node.Step() : Status(), Succeeds());
    EXPECT_THAT(node.Save(folder.path()), Succeeds());
    EXPECT_EQ(node.steps(), node.rank() == 0 ? 21 : 0);
  });
  EXPECT_EQ(checkpoint::OpenCheckpoint(*NewSystemDisk(), folder.path())->manifest.step, 21);
  RunJob({.workers = 2}, [&](Node& node) {
    EXPECT_EQ(node.Restore(folder.path())->step, node.rank() == 0 ? 21 : 0);
    const auto table = SparseTable::Open(node, "t", options).value();
    EXPECT_EQ(ValueAt(table, 3), 0);
    EXPECT_EQ(ValueAt(table, 19), 1);
    EXPECT_EQ(ValueAt(table, 100), 1);
  });
}

}  // namespace
}  // namespace gradwire
