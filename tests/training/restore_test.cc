// What a restore gives, and to whom.
#include "worker/share.h"

#include "support/scalars.h"

namespace gradwire {
namespace {

using testing::ElementsAre;
using testing::EndsWith;

class RestoreTest : public testing::Test {
 protected:
  const std::string& path() const { return folder_.path(); }

 private:
  const ScratchFolder folder_;
};

TEST_F(RestoreTest, BeforeOrAfterOpeningGivesTheSameRateAndSeed) {
  float unwritten = 0;
  RunJob({}, [&](Node& node) {
    const auto table =
        SparseTable::Open(node, "t", {.optimizer = Sgd{.lr = 0.5}, .init = Normal{}, .seed = 9})
            .value();
    unwritten = ValueAt(table, 1);
    EXPECT_THAT(table.Set(FirstKeys(1), std::vector<float>{0}), Succeeds());
    EXPECT_THAT(table.SetLearningRate(0.25), Succeeds());
    EXPECT_THAT(node.Save(path()), Succeeds());
  });
  for (const bool first : {true, false}) {
    for (const auto& [opened, used] : {std::pair(0.5, 0.25), std::pair(2.0, 2.0)}) {
      RunJob({.servers = 2}, [&](Node& node) {
        EXPECT_TRUE(!first || node.Restore(path()).ok());
        const SparseOptions options{
            .optimizer = Sgd{.lr = opened}, .init = Normal{}, .consistency = Sync{}};
        const auto table = SparseTable::Open(node, "t", options).value();
        EXPECT_TRUE(first || node.Restore(path()).ok());
        EXPECT_THAT(SparseTable::Open(node, "t", options), Succeeds());
        EXPECT_EQ(*table.LearningRate(), used);
        EXPECT_THAT(PushTo(table, 1), Succeeds());
        EXPECT_EQ(ValueAt(table), 0);
        EXPECT_THAT(node.Step(), Succeeds());
        EXPECT_EQ(ValueAt(table), -used);
        EXPECT_EQ(ValueAt(table, 1), unwritten);
        EXPECT_THAT(table.SetLearningRate(3), Succeeds());
        EXPECT_EQ(*table.LearningRate(), 3);
      });
    }
  }
}

TEST_F(RestoreTest, OptionsThatDoNotFitAreRefusedAfterwardsToo) {
  RunJob({}, [&](Node& node) {
    CountTo(node, 2);
    EXPECT_THAT(node.Save(path()), Succeeds());
  });
  RunJob({}, [&](Node& node) {
    EXPECT_THAT(node.Restore(path()), Succeeds());
    EXPECT_THAT(SparseTable::Open(node, "total", {.dim = 2}),
                FailsWith(Code::kFailedPrecondition, "dim"));
    EXPECT_EQ(ValueAt(OpenTotal(node)), 2);
  });
}

TEST_F(RestoreTest, ASecondRestoreLeavesNothingOfTheFirst) {
  RunJob({}, [&](Node& node) {
    EXPECT_THAT(node.Save(path() + "/empty"), Succeeds());
    CountTo(node, 2);
    EXPECT_THAT(node.Save(path() + "/counted"), Succeeds());
  });
  RunJob({}, [&](Node& node) {
    EXPECT_THAT(node.Restore(path() + "/counted"), Succeeds());
    EXPECT_THAT(node.Restore(path() + "/empty"), Succeeds());
    EXPECT_EQ(ValueAt(OpenTotal(node)), 0);
  });
}

TEST_F(RestoreTest, APullMeanwhileSeesOneModelWhole) {
  RunJob({.servers = 2}, [&](Node& node) {
    const auto table = SparseTable::Open(node, "t", {}).value();
    const std::vector<uint64_t> keys = FirstKeys(300'000);
    EXPECT_THAT(table.Set(keys, std::vector<float>(keys.size(), 1)), Succeeds());
    std::string checkpoint;
    EXPECT_THAT(node.Save(path(), {}, &checkpoint), Succeeds());
    EXPECT_EQ(checkpoint, path() + "/gradwire-checkpoint-000001");
    EXPECT_THAT(table.Set(keys, std::vector<float>(keys.size(), 2)), Succeeds());

    auto restored = std::async(std::launch::async, [&] { return node.Restore(checkpoint); });
    std::vector<float> seen(1000);
    do {
      ASSERT_THAT(table.Pull(FirstKeys(seen.size()), seen), Succeeds());
      ASSERT_THAT(seen, testing::AnyOf(testing::Each(1), testing::Each(2)));
    } while (seen[0] == 2);
    EXPECT_THAT(restored.get(), Succeeds());
  });
}

TEST_F(RestoreTest, AWorkerWithANodeIdGetsItsOwnStateUnderAnyRank) {
  for (const int shift : {0, 1}) {
    TcpJob job({.workers = 3});
    std::vector<std::shared_future<Status>> starts = {job.Launch(kScheduler),
                                                      job.Launch(Server(0))};
    for (int rank = 0; rank < 3; ++rank) {
      Config own = job.ConfigOf(Worker(rank));
      own.node_id = StrCat("host-", (rank + shift) % 3);
      starts.push_back(job.Launch(Worker(rank), own));
    }
    for (const auto& start : starts) ASSERT_THAT(start.get(), Succeeds());
    job.ForEach(Role::kWorker, [&](Node& node) {
      const std::string& name = node.config().node_id;
      if (shift == 0) {
        EXPECT_THAT(node.Save(path(), Buffer::Copy(name)), Succeeds());
      } else {
        EXPECT_EQ(node.Restore(path())->state.text(), name);
      }
    });
    job.Finish();
  }
}

TEST(MatchWorkersTest, NoSavedWorkerIsContinuedTwice) {
  EXPECT_THAT(ps::MatchWorkers({0, 1, 2}, {"", "", ""}, {"", ""}), ElementsAre(0, 1, 2));
  EXPECT_THAT(ps::MatchWorkers({0, 1, 2}, {"new", "a", "c"}, {"a", "b", "c"}),
              ElementsAre(1, 0, 2));
  EXPECT_THAT(ps::MatchWorkers({0, 1}, {"new", "a"}, {"a"}), ElementsAre(SIZE_MAX, 0));
}

TEST_F(RestoreTest, AJobPrunesOnlyItsOwnCheckpointsAndThoseThatItContinues) {
  const auto run = [&](bool restores) {
    RunJob({.checkpoint_keep = 1}, [&](Node& node) {
      EXPECT_TRUE(!restores || node.Restore(path()).ok());
      for (int save = 0; save < 2; ++save) EXPECT_THAT(node.Save(path()), Succeeds());
    });
    return NewSystemDisk()->List(path()).value();
  };
  EXPECT_THAT(run(false), ElementsAre(EndsWith("02")));
  EXPECT_THAT(run(false), ElementsAre(EndsWith("02"), EndsWith("04")));
  EXPECT_THAT(run(true), ElementsAre(EndsWith("02"), EndsWith("06")));
}

TEST_F(RestoreTest, AUrlIsRefusedOnEveryWorker) {
  RunJob({.workers = 2}, [&](Node& node) {
    EXPECT_THAT(node.Restore("s3://bucket/run"), FailsWith(Code::kInvalidArgument, "URL"));
    EXPECT_THAT(node.Save(node.rank() == 0 ? path() : "s3://bucket/run"),
                FailsWith(Code::kInvalidArgument, "URL"));
  });
}

// Worker 1 is restarted, and runs its program from the top.
class RestartTest : public RestoreTest {
 protected:
  RestartTest() { job_.Start(); }
  Node& Restart() {
    EXPECT_THAT(job_.Launch(Worker(1)).get(), Succeeds());
    return job_.worker(1);
  }

  TcpJob job_{{.workers = 2, .servers = 2, .on_worker_loss = WorkerLoss::kWait}};
};

TEST_F(RestartTest, ARateThatWasSetAfterTheLastStepStays) {
  const auto open = [](Node& node) {
    return SparseTable::Open(node, "w", {.optimizer = Sgd{.lr = 1}, .consistency = Sync{}}).value();
  };
  EXPECT_THAT(open(job_.worker(1)).SetLearningRate(0.5), Succeeds());
  Restart();
  // A program that halves the rate at the top of its step does that again.
  EXPECT_EQ(open(Restart()).LearningRate().value(), 1);
  job_.ForEach(Role::kWorker, [&](Node& node) {
    const SparseTable weights = open(node);
    for (const uint64_t key : FirstKeys(20)) EXPECT_THAT(PushTo(weights, 1, key), Succeeds());
    EXPECT_THAT(node.Step(), Succeeds());
    for (const uint64_t key : FirstKeys(20)) EXPECT_EQ(ValueAt(weights, key), -0.5);
    EXPECT_EQ(weights.LearningRate().value(), 0.5);
  });
}

TEST_F(RestartTest, ASetBeforeABarrierOrTheRestoreIsNotMadeAgain) {
  const auto begin = [&](Node& node) {
    const auto fill = [&](const SparseTable& table, uint64_t key) {
      if (node.rank() == 1) table.Set({&key, 1}, std::vector<float>{100}).ThrowIfError();
    };
    const SparseTable table = SparseTable::Open(node, "w", {}).value();
    fill(table, 0);
    std::ignore = node.Restore(path());
    if (node.steps() == 0) fill(table, 1);
    EXPECT_THAT(node.Barrier(), Succeeds());
    fill(table, 2);
    return table;
  };
  job_.ForEach(Role::kWorker, begin);
  const SparseTable table = SparseTable::Open(job_.worker(), "w", {}).value();
  for (const float expected : {101.0F, 102.0F}) {
    for (const uint64_t key : FirstKeys(3)) EXPECT_THAT(PushTo(table, 1, key), Succeeds());
    for (int step = 0; step < 2; ++step) EXPECT_THAT(job_.worker().Step(), Succeeds());
    Node& node = Restart();
    begin(node);
    EXPECT_EQ(ValueAt(table, 0), expected);
    EXPECT_EQ(ValueAt(table, 1), expected);
    EXPECT_EQ(ValueAt(table, 2), 100);
    EXPECT_THAT(node.Step(), Succeeds());
  }
}

TEST_F(RestartTest, AWorkerThatNeverStepsGoesOnFromItsLastSave) {
  const auto train = [&](Node& node, int first, int end) {
    const SparseTable table = SparseTable::Open(node, "w", {}).value();
    for (int epoch = first; epoch < end; ++epoch) {
      EXPECT_THAT(PushTo(table, 1), Succeeds());
      EXPECT_THAT(node.Barrier(), Succeeds());
      EXPECT_EQ(ValueAt(table), 2 * (epoch + 1));
      std::string saved;
      EXPECT_THAT(node.Save(path(), Buffer::Copy(StrCat(epoch + 1)), &saved), Succeeds());
      EXPECT_THAT(saved, testing::EndsWith(StrCat("0", epoch + 1)));
    }
  };
  job_.ForEach(Role::kWorker, [&](Node& node) {
    EXPECT_THAT(node.Restore(path()), FailsWith(Code::kNotFound, ""));
    train(node, 0, 2);
  });
  EXPECT_EQ(Restart().Restore(path()).value().state.text(), "2");
  job_.ForEach(Role::kWorker, [&](Node& node) { train(node, 2, 4); });
}

TEST_F(RestartTest, ItPassesWhatTheJobHasPassedAndTouchesNoTable) {
  const auto gather = [](Node& node, std::string_view word) {
    const std::vector<Buffer> all = node.AllGather(Buffer::Copy(word)).value();
    return StrCat(all.at(0).text(), all.at(1).text());
  };
  std::string checkpoint;
  job_.ForEach(Role::kWorker, [&](Node& node) {
    EXPECT_EQ(gather(node, "a"), "aa");
    EXPECT_THAT(node.Restore(path()), FailsWith(Code::kNotFound, ""));
    CountTo(node, 2);
    EXPECT_EQ(gather(node, "b"), "bb");
    EXPECT_THAT(node.Save(path()), Succeeds());
    CountTo(node, 5);
    EXPECT_EQ(gather(node, "c"), "cc");
    EXPECT_THAT(node.Save(path(), {}, node.rank() == 0 ? &checkpoint : nullptr), Succeeds());
  });
  for (int restarts = 0; restarts < 2; ++restarts) {
    Node& node = Restart();
    EXPECT_EQ(gather(node, "x"), "aa");
    const Restored live = node.Restore(path()).value();
    EXPECT_EQ(live.step, 5);
    EXPECT_EQ(live.state.text(), "5");
    EXPECT_EQ(gather(node, "x"), "cc");
    std::string again;
    EXPECT_THAT(node.Save(path(), {}, &again), Succeeds());
    EXPECT_EQ(again, checkpoint);
  }
  job_.ForEach(Role::kWorker, [&](Node& node) {
    EXPECT_EQ(gather(node, "d"), "dd");
    EXPECT_EQ(ValueAt(OpenTotal(node)), 10);
  });
}

TEST_F(RestartTest, ARestoreThatTheJobNeverMadeRollsNothingBack) {
  job_.ForEach(Role::kWorker, [&](Node& node) {
    CountTo(node, 2);
    EXPECT_THAT(node.Save(path()), Succeeds());
    CountTo(node, 4);
  });
  EXPECT_EQ(Restart().Restore(path())->step, 4);
  EXPECT_EQ(ValueAt(OpenTotal(job_.worker(1))), 8);
}

TEST_F(RestartTest, ASaveThatItPassesOverGoesOnWithoutIt) {
  job_.ForEach(Role::kWorker, [](Node& node) { CountTo(node, 2); });
  Restart();
  job_.ForEach(Role::kWorker, [&](Node& node) {
    EXPECT_TRUE(node.rank() == 1 || node.Save(path()).ok());
    CountTo(node, 4);
    EXPECT_EQ(ValueAt(OpenTotal(node)), 8);
  });
  RunJob({.workers = 2}, [&](Node& node) {
    EXPECT_EQ(node.Restore(path())->state.text(), "2");
    EXPECT_EQ(ValueAt(OpenTotal(node)), 4);
  });
}

}  // namespace
}  // namespace gradwire
