// Stories in which a worker dies, comes late or waits for the others.
#include "sim/story.h"

namespace gradwire::sim {
namespace {

class WorkerStory : public Story {
 protected:
  void BeginWith(WorkerLoss policy) {
    Config config{.workers = 2, .servers = 2, .on_worker_loss = policy};
    config.checkpoint_dir = "/rescued";
    Begin(config);
  }
  // Worker/1 pushes 10 and ends its step, but dies before these servers have heard of the end.
  void DieInStep(const std::vector<std::string>& servers) {
    Succeed(Push(1, kSync, 10));
    for (const std::string& server : servers) HoldFrom(fb::OpKind::Step, "w1", server);
    const Future step = worker(1).Step();
    Pass(kHeartbeatTimeout / 10);
    ASSERT_FALSE(step.done());
    job_.workers.erase(1);
    for (const std::string& server : servers) network_.Release("w1", server);
  }
  // Both workers make the call, and it must succeed. Returns worker/0's reply.
  std::string Both(const std::function<Future(WorkerProcess&)>& call) {
    const Future first = call(worker(0));
    Succeed(call(worker(1)));
    return std::string(Succeed(first).reply().text());
  }
};

TEST_F(WorkerStory, ADroppedWorkersStepThatOneServerHasCountsEverywhere) {
  BeginWith(WorkerLoss::kDrop);
  TakeStep(0, 1);
  DieInStep({"s1"});
  EXPECT_EQ(Read(0, kSync), All(11));
}

TEST_F(WorkerStory, ADroppedWorkersStepThatNoServerHasCountsNowhere) {
  BeginWith(WorkerLoss::kDrop);
  TakeStep(0, 1);
  DieInStep({"s0", "s1"});
  EXPECT_EQ(Read(0, kSync), All(1));
}

TEST_F(WorkerStory, ADroppedWorkersSuccessorBeginsBesideTheOthersAndItsStateIsSaved) {
  BeginWith(WorkerLoss::kDrop);
  for (const int rank : {0, 1}) Succeed(worker(rank).Step());
  job_.workers.erase(1);
  Succeed(worker(0).Barrier("loop"));
  for (int step = 0; step < 2; ++step) Succeed(worker(0).Step());

  Start(1);
  EXPECT_EQ(worker(1).steps(), 3);
  for (const int rank : {0, 1}) TakeStep(rank, 1, "beside");
  Both([](WorkerProcess& own) { return own.Save("/saved"); });
  const Future first = worker(0).Restore("/saved");
  EXPECT_EQ(Succeed(worker(1).Restore("/saved")).reply().text(), "beside");
  Succeed(first);
  EXPECT_EQ(Read(1, kSync), All(2));
}

TEST_F(WorkerStory, ARestartedWorkerGoesOnAfterAStepThatOneServerHas) {
  BeginWith(WorkerLoss::kWait);
  TakeStep(0, 1);
  DieInStep({"s1"});
  Start(1);
  EXPECT_EQ(worker(1).steps(), 1);
  EXPECT_EQ(Read(0, kSync), All(11));
}

TEST_F(WorkerStory, ARestartedWorkerRepeatsAStepThatNoServerHas) {
  BeginWith(WorkerLoss::kWait);
  TakeStep(0, 1);
  DieInStep({"s0", "s1"});
  Start(1);
  EXPECT_EQ(worker(1).steps(), 0);
  TakeStep(1, 100);
  EXPECT_EQ(Read(0, kSync), All(101));
}

TEST_F(WorkerStory, ARestartedWorkersRestoreLeavesTheLiveModel) {
  BeginWith(WorkerLoss::kWait);
  const Future nothing = worker(0).Restore("/saved");
  EXPECT_EQ(Await(worker(1).Restore("/saved")).code(), Code::kNotFound);
  EXPECT_EQ(Await(nothing).code(), Code::kNotFound);
  for (const int rank : {0, 1}) TakeStep(rank, 1, "first");
  Both([](WorkerProcess& own) { return own.Save("/saved"); });
  Succeed(Push(0, kAsync, 5));
  for (const int rank : {0, 1}) TakeStep(rank, 1, "second");

  Start(1);
  EXPECT_EQ(Succeed(worker(1).Restore("/saved")).reply().text(), "second");
  EXPECT_EQ(worker(1).steps(), 2);
  EXPECT_EQ(Read(1, kSync), All(4));
  EXPECT_EQ(Read(1, kAsync), All(5));
}

TEST_F(WorkerStory, ALateWorkerThatDiesBeforeItsFirstStepMayPassOverABarrier) {
  BeginWith(WorkerLoss::kWait);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  Start(2);
  Start(2);
  // The others are at the bottom of their loop, and worker/2 begins at its top.
  const Future first = worker(0).Barrier("loop");
  const Future second = worker(1).Barrier("loop");
  TakeStep(2, 1);
  EXPECT_THAT(Await(first), Succeeds());
  EXPECT_THAT(Await(second), Succeeds());
}

TEST_F(WorkerStory, ASaveThatARestartedWorkerPassesOverTakesNoStepFromTheOthers) {
  BeginWith(WorkerLoss::kWait);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  Start(1);
  TakeStep(1, 10);
  worker(1).Finish();
  Pass(kHeartbeatTimeout);

  Succeed(worker(0).Save("/saved"));
  EXPECT_EQ(Saved("/saved"), All(2));
  ASSERT_EQ(worker(0).steps(), 1);
  TakeStep(0, 100);
  EXPECT_EQ(Read(0, kSync), All(112));
}

TEST_F(WorkerStory, ARestartedWorkersSaveAfterAnAlignIsANewOne) {
  BeginWith(WorkerLoss::kWait);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  Both([](WorkerProcess& own) { return own.Save("/saved"); });
  TakeStep(0, 10);
  Both([](WorkerProcess& own) { return own.Align(); });

  Start(1);
  Succeed(worker(1).Align());
  const Future again = worker(1).Save("/saved");
  Pass(kHeartbeatTimeout);
  const Future save = Succeed(worker(0).Save("/saved"));
  EXPECT_EQ(Succeed(again).reply().text(), save.reply().text());
  EXPECT_EQ(Saved("/saved"), All(12));
}

TEST_F(WorkerStory, ARestartedWorkerRepeatsTheSaveAtTheTopOfItsLoopAndMeetsTheOthersAfterIt) {
  BeginWith(WorkerLoss::kWait);
  Both([](WorkerProcess& own) { return own.Save("/saved"); });
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  const std::string checkpoint = Both([](WorkerProcess& own) { return own.Save("/saved"); });
  const Future gathered = worker(0).AllGather("loop", "a");

  Start(1);
  EXPECT_EQ(Succeed(worker(1).Save("/saved")).reply().text(), checkpoint);
  Succeed(worker(1).AllGather("loop", "b"));
  EXPECT_EQ(Succeed(gathered).reply().text(), "a b ");
}

TEST_F(WorkerStory, ACircleOfWaitsEndsTheJobAfterASave) {
  BeginWith(WorkerLoss::kFail);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  TakeStep(0, 10);
  Blocking(worker(0).Pull(kSync, kRows));
  Blocking(worker(1).Barrier("epoch"));
  Pass(kLostTimeout / 2);
  EXPECT_FALSE(job_.over());

  Until([&] { return job_.scheduler->ended(); });
  EXPECT_THAT(job_.view().Failure().message(),
              testing::AllOf(testing::HasSubstr("epoch"), testing::HasSubstr("call Align")));
  EXPECT_EQ(Saved("/rescued"), All(2));
}

TEST_F(WorkerStory, ARestartedWorkerThatPassedOverABarrierIsInNoCircleWhileASlowOneIsAwaited) {
  Begin({.workers = 3, .servers = 1, .on_worker_loss = WorkerLoss::kWait});
  for (const int rank : {0, 1, 2}) Succeed(worker(rank).Step());
  const Future early = worker(1).Barrier("loop");
  for (const int rank : {0, 2}) Start(rank);
  Succeed(worker(2).Step());
  Blocking(worker(2).Barrier("end"));
  Pass(2 * kLostTimeout);

  EXPECT_THAT(Await(worker(0).Barrier("loop")), Succeeds());
  EXPECT_THAT(Await(early), Succeeds());
}

TEST_F(WorkerStory, ARestartedWorkersGatherInTheLoopIsNotTakenForThatOfTheFirstStep) {
  BeginWith(WorkerLoss::kWait);
  const CallSite greeting("greeting");
  const CallSite loop("loop");
  Both([&](WorkerProcess& own) { return own.AllGather("default", "hello", greeting); });
  Both([&](WorkerProcess& own) { return own.AllGather("default", "0", loop); });
  for (const int rank : {0, 1}) TakeStep(rank, 1);

  Start(1);
  const Future greeted = worker(1).AllGather("default", "again", greeting);
  const Future gathered = worker(0).AllGather("default", "a", loop);
  EXPECT_EQ(Succeed(greeted).reply().text(), "hello hello ");
  EXPECT_EQ(Succeed(worker(1).AllGather("default", "b", loop)).reply().text(), "a b ");
  EXPECT_EQ(Succeed(gathered).reply().text(), "a b ");
}

TEST_F(WorkerStory, ARestartedWorkerWaitsInAnAlignThatTheOthersComeToLater) {
  BeginWith(WorkerLoss::kWait);
  Both([](WorkerProcess& own) { return own.Align(); });
  for (const int rank : {0, 1}) TakeStep(rank, 1);

  Start(1);
  const Future early = worker(1).Align();
  Pass(3 * kHeartbeatTimeout);
  EXPECT_FALSE(early.done());
  Succeed(worker(0).Align());
  Succeed(early);
  EXPECT_EQ(worker(0).steps(), 1);
}

TEST_F(WorkerStory, ARestartedWorkerPassesItsFirstBarrierEvenIfTheOthersNeverGoOn) {
  BeginWith(WorkerLoss::kWait);
  Both([](WorkerProcess& own) { return own.Barrier("start"); });
  for (const int rank : {0, 1}) TakeStep(rank, 1);

  Start(1);
  EXPECT_THAT(Await(worker(1).Barrier("start")), Succeeds());
}

TEST_F(WorkerStory, ADeathInASaveThatAllPassedOverStandsInForNoLaterSave) {
  BeginWith(WorkerLoss::kWait);
  const auto die_in_save = [this](int rank) {
    Blocking(worker(rank).Save("/saved"));
    Pass(kHeartbeatTimeout / 10);
    Start(rank);
  };
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  for (const int rank : {0, 1}) die_in_save(rank);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  die_in_save(1);
  const Future second = worker(0).Save("/saved");
  TakeStep(1, 1);
  const Future last = worker(1).Save("/saved");
  Succeed(second);

  for (int step = 0; step < 2; ++step) TakeStep(0, 1);
  const Future own = Succeed(worker(0).Save("/saved"));
  EXPECT_EQ(own.reply().text(), Succeed(last).reply().text());
  EXPECT_EQ(Saved("/saved"), All(7));
}

TEST_F(WorkerStory, AGatherThatAllPassedOverWaitsForEveryWorkerTheNextTime) {
  BeginWith(WorkerLoss::kWait);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  Blocking(worker(0).AllGather("loop", "old"));
  Pass(kHeartbeatTimeout / 10);
  for (const int rank : {0, 1}) Start(rank);
  // The scheduler reviews the gather while both workers may pass over it.
  Pass(kHeartbeatTimeout);
  for (const int rank : {0, 1}) TakeStep(rank, 1);
  // After this meeting in a later step, neither worker may pass over another one.
  Both([](WorkerProcess& own) { return own.Barrier("epoch"); });

  const Future early = worker(1).AllGather("loop", "b");
  Pass(kHeartbeatTimeout);
  ASSERT_FALSE(early.done());
  EXPECT_EQ(Succeed(worker(0).AllGather("loop", "a")).reply().text(), "a b ");
  EXPECT_EQ(Succeed(early).reply().text(), "a b ");
}

TEST_F(WorkerStory, ABarrierThatStaysOpenWhileARestartedWorkerCatchesUpWaitsForIt) {
  Begin({.workers = 3, .servers = 1, .on_worker_loss = WorkerLoss::kWait});
  for (const int rank : {0, 1, 2}) Succeed(worker(rank).Step());
  Start(0);
  // One thread of worker/1 waits here while another goes on with the loop.
  const Future first = worker(1).Barrier("end");
  Pass(kHeartbeatTimeout / 10);
  for (const int rank : {0, 1, 2}) Succeed(worker(rank).Step());
  const Future loop = worker(2).Barrier("loop");
  Both([](WorkerProcess& own) { return own.Barrier("loop"); });
  Succeed(loop);

  const Future second = worker(2).Barrier("end");
  Pass(kHeartbeatTimeout);
  ASSERT_FALSE(second.done());
  EXPECT_THAT(Await(worker(0).Barrier("end")), Succeeds());
  EXPECT_THAT(Await(first), Succeeds());
  EXPECT_THAT(Await(second), Succeeds());
}

TEST_F(WorkerStory, AWorkerThatIsOnlySlowIsWaitedFor) {
  BeginWith(WorkerLoss::kFail);
  TakeStep(0, 1);
  const Future pull = Blocking(worker(0).Pull(kSync, kRows));
  Pass(5 * kLostTimeout);
  TakeStep(1, 10);
  EXPECT_EQ(FloatsOf(Succeed(pull)), All(11));
}

}  // namespace
}  // namespace gradwire::sim
