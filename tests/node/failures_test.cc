// Writes and steps that fail, and waits that cannot end, reach the program.
#include <cmath>

#include "base/limits.h"
#include "checkpoint/folder.h"
#include "support/scalars.h"

namespace gradwire {
namespace {

using std::chrono::seconds;

class LostWriteTest : public testing::Test {
 protected:
  // The push has failed by the time that this returns.
  RequestId FailUnseen(CallOptions options = {}) {
    const uint64_t key = 0;
    const float bad = NAN;
    RequestId id = table_.PushAsync({&key, 1}, {&bad, 1}, std::move(options));
    EXPECT_TRUE(node_.WaitFor(id, Duration::max()));
    ValueAt(table_);
    return id;
  }
  static auto ReportsIt() {
    return testing::AllOf(FailsWith(Code::kInvalidArgument, "nobody waited for"),
                          FailsWith(Code::kInvalidArgument, "is NaN"));
  }

  const std::unique_ptr<LocalCluster> cluster_ = LocalCluster::Start().value();
  Node& node_ = cluster_->worker();
  const SparseTable table_ = SparseTable::Open(node_, "t", {}).value();
  const ScratchFolder folder_;
};

TEST_F(LostWriteTest, FailsTheNextWriteOnce) {
  FailUnseen();
  EXPECT_THAT(PushTo(table_, 1), ReportsIt());
  EXPECT_THAT(PushTo(table_, 2), Succeeds());
  EXPECT_EQ(ValueAt(table_), 2);
  EXPECT_THAT(cluster_->Finish(), Succeeds());
}

TEST_F(LostWriteTest, IsPassedOnByWritesThatNobodyWaitsForEither) {
  FailUnseen();
  for (int i = 0; i < 3; ++i) table_.EraseAsync(FirstKeys(1));
  EXPECT_THAT(node_.Step(), ReportsIt());
  EXPECT_EQ(node_.steps(), 1);
  EXPECT_THAT(node_.Step(), Succeeds());
}

TEST_F(LostWriteTest, FailsASaveOrFinishEvenIfItsIdIsKept) {
  const RequestId first = FailUnseen();
  EXPECT_THAT(node_.Step(), Succeeds());
  EXPECT_THAT(node_.Save(folder_.path()), ReportsIt());
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  const RequestId second = FailUnseen();
  EXPECT_THAT(cluster_->Finish(), ReportsIt());
}

TEST_F(LostWriteTest, IsNotOneThatTheProgramHasSeen) {
  EXPECT_FALSE(node_.Wait(FailUnseen()).ok());
  FailUnseen({.callback = [](const Result<Replies>&) {}});
  EXPECT_THAT(node_.CheckWrites(), Succeeds());
  FailUnseen({.callback = [](const Result<Replies>&) {}, .callback_handles_failure = false});
  EXPECT_THAT(node_.CheckWrites(), ReportsIt());
  EXPECT_THAT(cluster_->Finish(), Succeeds());
}

TEST_F(LostWriteTest, MayBeASaveInTheBackground) {
  node_.SaveAsync("/dev/null/folder");
  EXPECT_THAT(cluster_->Finish(), FailsWith(Code::kIoError, "cannot save"));
}

// Each worker's gradient is finite, and their sum is not.
void Overflow(Node& node) {
  EXPECT_THAT(PushTo(OpenTotal(node), 3e38F), Succeeds());
  EXPECT_THAT(node.Step(), Succeeds());
  EXPECT_THAT(node.Barrier(), Succeeds());
}

TEST(FailedStepTest, EveryWorkerIsToldOnceAndOnlyThenIsItSaved) {
  const ScratchFolder folder;
  RunJob({.workers = 2, .servers = 2}, [&](Node& node) {
    Overflow(node);
    float value = 0;
    const Status told =
        node.rank() == 0 ? OpenTotal(node).Pull(FirstKeys(1), {&value, 1}) : Status();
    EXPECT_THAT(node.Barrier(), Succeeds());
    const Status stepped = node.Step();
    EXPECT_THAT(node.rank() == 0 ? told : stepped,
                FailsWith(Code::kInvalidArgument, "step 0 was not applied whole"));
    EXPECT_TRUE(node.rank() == 1 || stepped.ok());
    CountTo(node, 3);
    EXPECT_THAT(node.Save(folder.path()), Succeeds());
  });
  EXPECT_THAT(
      checkpoint::OpenCheckpoint(*NewSystemDisk(), folder.path())->manifest.incomplete_steps,
      testing::ElementsAre(0));
}

TEST(FailedStepTest, FailsTheSaveThatFollowsIt) {
  const ScratchFolder folder;
  RunJob({.workers = 2}, [&](Node& node) {
    Overflow(node);
    for (int again = 0; again < 2; ++again)
      EXPECT_THAT(node.Save(folder.path()), FailsWith(Code::kInvalidArgument, "not applied whole"));
  });
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(FailedStepTest, FailsAJobThatEndsWithoutHearingOfIt) {
  const ScratchFolder folder;
  TcpJob job({.workers = 2, .checkpoint_dir = folder.path()});
  job.Start().ForEach(Role::kWorker, Overflow);
  job.AwaitLog({"event=step_failed", "step=0 "});
  job.ForEach({}, [](Node& node) {
    EXPECT_THAT(node.Finish(), FailsWith(Code::kInvalidArgument, "step 0 was not applied whole"));
  });
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(FailedStepTest, MayComeFromARuleThatThrows) {
  struct Throwing : UpdateRule {
    size_t StateSize(size_t /*width*/) const override { return 0; }
    void Update(std::span<float> /*values*/, std::span<float> /*state*/,
                std::span<const float> /*gradient*/, float /*lr*/) const override {
      throw std::runtime_error("no update");
    }
  };
  const auto cluster = LocalCluster::Start({}, [](Node& node) {
                         std::ignore =
                             node.RegisterOptimizer("throwing", [](const CustomOptimizer&) {
                               return std::unique_ptr<UpdateRule>(std::make_unique<Throwing>());
                             });
                       }).value();
  Node& node = cluster->worker();
  const SparseOptions options{.optimizer = CustomOptimizer{"throwing"}, .consistency = Sync{}};
  EXPECT_THAT(PushTo(SparseTable::Open(node, "t", options).value(), 1), Succeeds());
  CountTo(node, 1);
  EXPECT_THAT(node.Step(), FailsWith(Code::kInvalidArgument, "threw: no update"));
  EXPECT_EQ(ValueAt(OpenTotal(node)), 1);
}

TEST(StagedPushTest, ANanInOneChunkOfADenseTableStagesNone) {
  RunJob({}, [](Node& node) {
    const auto table = DenseTable::Open(node, "t", {.size = 9000, .consistency = Sync{}}).value();
    std::vector<float> values(9000, 1);
    values.back() = NAN;
    EXPECT_THAT(table.Push(values), FailsWith(Code::kInvalidArgument, "element 8999"));
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_THAT(table.Pull(values), Succeeds());
    EXPECT_THAT(values, testing::Each(0));
  });
}

TEST(StagedPushTest, OneThatIsCancelledCountsWholeOrNotAtAll) {
  RunJob({.servers = 2}, [](Node& node) {
    const auto table =
        DenseTable::Open(node, "t", {.size = 8 << 20, .consistency = Sync{}}).value();
    std::vector<float> values(table.size(), 1);
    node.Cancel(table.PushAsync(values));
    std::ranges::fill(values, 7);
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_THAT(table.Pull(values), Succeeds());
    EXPECT_THAT(values[0], testing::AnyOf(0, 1));
    EXPECT_EQ(std::ranges::count(values, values[0]), values.size());
  });
}

TEST(StagedPushTest, ALoopThatNeverStepsIsStoppedAtTheLimit) {
  RunJob({}, [](Node& node) {
    const SparseTable total = OpenTotal(node);
    for (uint64_t i = 0; i < limits::kStagedCalls; ++i) ASSERT_THAT(PushTo(total, 1), Succeeds());
    EXPECT_THAT(PushTo(total, 1), FailsWith(Code::kResourceExhausted, "end each step with Step"));
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_EQ(ValueAt(total), limits::kStagedCalls);
  });
}

TEST(CircleTest, EndsTheJobAfterASaveAndNamesTheFix) {
  const ScratchFolder folder;
  TcpJob job({.workers = 2,
              .heartbeat_timeout = seconds(2),
              .lost_timeout = seconds(1),
              .checkpoint_dir = folder.path()});
  job.Start().ForEach(Role::kWorker, [](Node& node) {
    CountTo(node, 3 + node.rank());
    float value = 0;
    const Status ended = node.rank() == 0 ? node.Barrier({.name = "epoch"})
                                          : OpenTotal(node).Pull(FirstKeys(1), {&value, 1});
    for (const char* part :
         {"worker/0 waits at the barrier \"epoch\" at step 3 for worker/1",
          "worker/1 waits in a table call of step 4 for worker/0", "call Align"}) {
      EXPECT_THAT(ended, FailsWith(Code::kAborted, part));
    }
  });
  EXPECT_THAT(job[kScheduler].Finish(), FailsWith(Code::kAborted, "the model was saved"));
  EXPECT_EQ(checkpoint::OpenCheckpoint(*NewSystemDisk(), folder.path())->manifest.step, 3);
}

TEST(CircleTest, IsNotAWorkerThatComputesWhileItsPullIsPending) {
  TcpJob job({.workers = 2, .heartbeat_timeout = seconds(2), .lost_timeout = seconds(1)});
  job.Start().ForEach(Role::kWorker, [&](Node& node) {
    CountTo(node, node.rank());
    float value = 0;
    const RequestId pull = OpenTotal(node).PullAsync(FirstKeys(1), {&value, 1});
    // That line comes well after lost_timeout.
    if (node.rank() == 1) job.AwaitLog({"event=wait ", "what=barrier"});
    EXPECT_THAT(node.Barrier(), Succeeds());
    CountTo(node, 1);
    EXPECT_THAT(node.Wait(pull), Succeeds());
  });
  job.Finish();
}

}  // namespace
}  // namespace gradwire
