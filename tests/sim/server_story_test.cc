// Stories in which a server, the scheduler or the disk fails.
#include "base/limits.h"
#include "sim/story.h"

namespace gradwire::sim {
namespace {

using ServerStory = Story;

TEST_F(ServerStory, APushWhoseAnswerDiesWithThePrimaryCountsOnce) {
  Begin({.workers = 1, .servers = 2, .partitions = 1, .replicas = 2});
  const int primary = PrimaryOf(0);
  network_.Cut(StrCat("s", primary), "w0", kLostTimeout);
  const Future push = Push(0, kAsync, 1);
  Until([&] { return ReadServers(job_).At(kAsync, kRows) == All(1); });
  Pass(kHeartbeatTimeout / 10);  // This lets the write reach the backup too.
  ASSERT_FALSE(push.done());

  job_.servers.erase(primary);
  EXPECT_THAT(Await(push), Succeeds());
  EXPECT_EQ(Read(0, kAsync), All(1));
}

TEST_F(ServerStory, APushThatOneServerHasNoMemoryForIsInNoPartOfTheStep) {
  Begin({.workers = 1, .servers = 2, .replicas = 2});
  TakeStep(0, 1);
  SimulatedMemory& memory = job_.servers.at(PrimaryOf(0))->memory;
  memory.free = {.bytes = 0, .limit = 1 << 30, .limit_name = "its limit"};
  Pass(kHeartbeatTimeout);
  EXPECT_THAT(Await(Push(0, kSync, 10)), FailsWith(Code::kResourceExhausted, "out of memory"));

  memory.free = {};
  Pass(kHeartbeatTimeout);
  TakeStep(0, 100);
  EXPECT_EQ(Read(0, kSync), All(101));
  Pass(kHeartbeatTimeout);
  AuditCopies(job_);
}

TEST_F(ServerStory, AWorkerThatIsAheadWaitsWhileMemoryIsShort) {
  Begin({.workers = 2, .servers = 1});
  FreeMemory& free = job_.servers.at(0)->memory.free = {.limit = 1 << 30};
  free.bytes = free.reserve() + (64 * limits::kKiB);
  Pass(kHeartbeatTimeout);
  int steps = 0;
  Future push = Push(1, kSync, 1);
  for (; steps < 100 && (Pass(kHeartbeatTimeout), push.done()); ++steps) {
    Succeed(push);
    Succeed(worker(1).Step());
    push = Push(1, kSync, 1);
  }
  ASSERT_GT(steps, 1);
  ASSERT_LT(steps, 100);

  for (int step = 0; step < steps; ++step) Succeed(worker(0).Step());
  EXPECT_THAT(Await(push), Succeeds());
  for (const int rank : {0, 1}) Succeed(worker(rank).Step());
  EXPECT_EQ(Read(0, kSync), All(static_cast<float>(steps + 1)));
}

TEST_F(ServerStory, AReplacedPrimaryShowsNoStepThatLacksAWorkerWhoHasJoined) {
  Begin({.workers = 1,
         .servers = 2,
         .partitions = 1,
         .replicas = 2,
         .on_worker_loss = WorkerLoss::kWait});
  // The primary is replaced, and neither it nor worker/0 hears of that.
  const int old = PrimaryOf(0);
  network_.Cut(StrCat("s", old), "head", kLostTimeout);
  network_.Cut("head", StrCat("s", old), kLostTimeout);
  network_.Cut(StrCat("s", old), StrCat("s", 1 - old), kLostTimeout);
  network_.Cut("head", "w0", kLostTimeout);
  Until([&] { return PrimaryOf(0) != old; });
  Start(1);
  TakeStep(1, 10);

  // In the old primary's quorum, worker/0's step is the whole step.
  Push(0, kSync, 1);
  worker(0).Step();
  const Future pull = worker(0).Pull(kSync, kRows);
  Pass(kHeartbeatTimeout);
  network_.Heal();
  EXPECT_EQ(FloatsOf(Succeed(pull)), All(11));
}

TEST_F(ServerStory, ARestartedSchedulerFinishesTheSwitchOfARestore) {
  Config config{.workers = 1, .servers = 2};
  config.recovery_path = "/state";
  Begin(config);
  TakeStep(0, 1);
  Succeed(worker(0).Save("/saved"));
  TakeStep(0, 1);

  // Only server/0 switches to the saved model before the scheduler dies.
  HoldFrom(fb::OpKind::Switch, "head", "s1");
  const Future restore = worker(0).Restore("/saved");
  Until([&] { return network_.Holds("head", "s1"); });
  Pass(kHeartbeatTimeout / 10);
  ASSERT_THAT(ReadServers(job_).At(kSync, kRows), testing::IsSupersetOf({1.F, 2.F}));
  job_.scheduler.reset();
  network_.Release("head", "s1");
  const Future pull = worker(0).Pull(kSync, kRows);
  job_.StartScheduler().ThrowIfError();

  EXPECT_THAT(Await(restore), Succeeds());
  EXPECT_EQ(FloatsOf(Succeed(pull)), All(1));
  EXPECT_EQ(worker(0).steps(), 1);
}

TEST_F(ServerStory, ASuspendedJobGoesOnWithTheSamePrimaries) {
  Begin({.workers = 2, .servers = 2, .replicas = 2});
  const auto placements = job_.view().placements;
  TakeStep(0, 1);
  const Future pull = Blocking(worker(0).Pull(kSync, kRows));

  job_.scheduler->Pause(100 * kLostTimeout);
  for (auto& [rank, server] : job_.servers) server->Pause(100 * kLostTimeout);
  for (auto& [rank, worker] : job_.workers) worker->Pause(100 * kLostTimeout);
  Pass(100 * kLostTimeout + 2 * kHeartbeatTimeout);

  TakeStep(1, 10);
  EXPECT_EQ(FloatsOf(Succeed(pull)), All(11));
  for (const int partition : {0, 1})
    EXPECT_EQ(job_.view().placements[partition].epoch, placements[partition].epoch);
}

TEST_F(ServerStory, AStoppedSchedulerDoesNotTakeTheLostTimeForABrokenDisk) {
  Config config{.workers = 1, .servers = 1};
  config.recovery_path = "/state";
  Begin(config);
  simulation_.disk.FailAfter(0, 2);
  const uint64_t before = simulation_.disk.operations();
  const Future barrier = worker(0).Barrier("b");
  Until([&] { return simulation_.disk.operations() > before; });
  job_.scheduler->Pause(10 * kHeartbeatTimeout);
  EXPECT_THAT(Await(barrier), Succeeds());
}

TEST_F(ServerStory, AJobEndsOnlyOnceASilentServerHasSaidHowTheLastStepWent) {
  Begin({.workers = 1, .servers = 1});
  TakeStep(0, 1);
  job_.servers.at(0)->Tell(rpc::Method::Finish);
  Pass(kHeartbeatTimeout / 10);
  network_.Cut("head", "s0", 4 * kHeartbeatTimeout);
  worker(0).Finish();
  Pass(3 * kHeartbeatTimeout);
  EXPECT_FALSE(job_.scheduler->ended());
  Until([&] { return job_.scheduler->ended(); });
  EXPECT_THAT(*job_.scheduler->membership().end, Succeeds());
}

class FailedSaveStory : public Story,
                        public testing::WithParamInterface<std::tuple<int, uint64_t>> {};

TEST_P(FailedSaveStory, TheNextSaveOutlastsAPowerCut) {
  Begin({.workers = 1, .servers = 1});
  TakeStep(0, 1);
  const auto [successes, failures] = GetParam();
  simulation_.disk.FailAfter(successes, failures);
  EXPECT_THAT(Await(worker(0).Save("/new/folder")), FailsWith(Code::kIoError, "/new"));
  simulation_.disk.FailAfter(0, 0);

  TakeStep(0, 1);
  Succeed(worker(0).Save("/new/folder"));
  simulation_.disk.Crash();
  EXPECT_EQ(Saved("/new/folder"), All(2));
}

// Operations 6 to 9 write the bid for a checkpoint's number, which a save tries again.
INSTANTIATE_TEST_SUITE_P(AtOperation, FailedSaveStory,
                         testing::Combine(testing::Values(1, 2, 3, 4, 5, 10, 11),
                                          testing::Values(1)));
INSTANTIATE_TEST_SUITE_P(FromOperation, FailedSaveStory,
                         testing::Combine(testing::Range(1, 8), testing::Values(UINT64_MAX)));

}  // namespace
}  // namespace gradwire::sim
