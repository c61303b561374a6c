// Stories in which partitions are copied, or handed to another primary.
#include "sim/story.h"

namespace gradwire::sim {
namespace {

class MoveStory : public Story {
 protected:
  // The most new copies that any one server is sending or receiving.
  int MostInFlight() const {
    std::map<int, int> counts = {{0, 0}};
    for (const fb::PlacementT& placement : job_.view().placements) {
      for (const fb::Copy& copy : placement.copies) {
        if (copy.in_sync()) continue;
        ++counts[copy.server()];
        ++counts[placement.copies[0].server()];
      }
    }
    return std::ranges::max(counts | std::views::values);
  }
  bool HasCopies(int server) const {
    return std::ranges::any_of(job_.view().placements, [server](const fb::PlacementT& placement) {
      return std::ranges::count(placement.copies, server, &fb::Copy::server) > 0;
    });
  }
  bool Ready() const { return job_.view().State() == ClusterState::kReady; }
  // A snapshot would put another object in its place.
  const ps::Partition* StateOf(const fb::Copy& copy) { return job_.Find(copy, 0)->state.get(); }
};

TEST_F(MoveStory, OnlyAFewCopiesAreUnderWayAtOnce) {
  Begin({.workers = 1, .servers = 3, .partitions = 30, .replicas = 2});
  TakeStep(0, 1);
  int most = 0;
  const auto until_ready_with = [&](int server, bool holds) {
    Until([&] {
      most = std::max(most, MostInFlight());
      return Ready() && HasCopies(server) == holds;
    });
  };
  job_.servers.erase(2);
  until_ready_with(2, false);
  job_.StartServer(3);
  until_ready_with(3, true);
  EXPECT_EQ(most, 2);
  EXPECT_EQ(Read(0, kSync), All(1));
  AuditCopies(job_);
}

TEST_F(MoveStory, ANewPrimaryTakesOverTheWritesThatOnlyAnotherBackupHas) {
  Begin({.workers = 1, .servers = 3, .partitions = 1, .replicas = 3});
  const std::vector<fb::Copy> copies = job_.view().placements[0].copies;
  const auto host = [&](int copy) { return StrCat("s", copies[copy].server()); };
  const ps::Partition* third = StateOf(copies[2]);
  network_.Cut(host(0), host(1), kLostTimeout);
  const Future push = Push(0, kAsync, 1);
  Until([&] {
    return job_.Find(copies[2], 0)->log.last().index > job_.Find(copies[1], 0)->log.last().index;
  });

  job_.servers.erase(copies[0].server());
  EXPECT_THAT(Await(push), Succeeds());
  ASSERT_EQ(PrimaryOf(0), copies[1].server());
  EXPECT_EQ(StateOf(copies[2]), third);
  EXPECT_EQ(Read(0, kAsync), All(1));
}

TEST_F(MoveStory, AHandoverUnderWritesReplacesNoCopyThatIsInSync) {
  Begin({.workers = 1, .servers = 3, .partitions = 12, .replicas = 3});
  network_.faults.delay = std::chrono::milliseconds(2);
  std::map<uint64_t, const ps::Partition*> states;  // By ticket.
  int handovers = 0;
  float pushes = 0;
  for (const int server : {3, 4}) {
    job_.StartServer(server);
    for (; !Ready() || !HasCopies(server); ++pushes) {
      Push(0, kAsync, 1);
      Pass(std::chrono::microseconds(500));
      for (const fb::PlacementT& placement : job_.view().placements) {
        for (const fb::Copy& copy : placement.copies) {
          if (!copy.in_sync()) continue;
          const ps::Partition* state = job_.Find(copy, placement.partition)->state.get();
          ASSERT_EQ(states.try_emplace(copy.ticket(), state).first->second, state);
        }
      }
    }
  }
  for (const fb::PlacementT& placement : job_.view().placements)
    handovers += static_cast<int>(placement.epoch) - 1;
  EXPECT_GE(handovers, 4);
  EXPECT_EQ(Read(0, kAsync), All(pushes));
}

TEST_F(MoveStory, AServerThatIsToldToStopSendsItsOnlyCopiesWithoutRests) {
  Begin({.workers = 1, .servers = 1, .partitions = 16});
  network_.faults.delay = std::chrono::milliseconds(2);
  const auto pushes_until_ready_with = [&](bool second_server) {
    int pushes = 0;
    for (; !Ready() || HasCopies(1) != second_server; ++pushes) {
      Push(0, kAsync, 1);
      Pass(std::chrono::microseconds(500));
    }
    return pushes;
  };
  job_.StartServer(1);
  const int paced = pushes_until_ready_with(true);
  job_.servers.at(1)->Tell(rpc::Method::Leave);
  const int urgent = pushes_until_ready_with(false);
  EXPECT_LT(urgent, paced * 2 / 3);
  EXPECT_EQ(Read(0, kAsync), All(static_cast<float>(paced + urgent)));
}

TEST_F(MoveStory, ASignalledServerWhosePeerHasNoRoomSavesTheJob) {
  Begin({.workers = 1, .servers = 2, .checkpoint_dir = "/last"});
  TakeStep(0, 1);
  job_.servers.at(0)->memory.free = {.bytes = 0, .limit = 1 << 30, .limit_name = "its limit"};
  Pass(kHeartbeatTimeout);
  job_.servers.at(1)->Tell(rpc::Method::Leave);
  Until([&] { return job_.view().summary.phase == cluster::Phase::Ended; });
  EXPECT_THAT(job_.view().Failure(), FailsWith(Code::kAborted, "no memory for its partitions"));
  EXPECT_EQ(Saved("/last"), All(1));
}

TEST_F(MoveStory, ASignalledServerWhosePartitionsHaveOtherCopiesEndsNoJob) {
  Begin({.workers = 1, .servers = 3, .partitions = 6, .replicas = 2});
  TakeStep(0, 1);
  job_.servers.at(0)->memory.free = {.bytes = 0, .limit = 1 << 30, .limit_name = "its limit"};
  Pass(kHeartbeatTimeout);
  job_.servers.at(1)->Tell(rpc::Method::Leave);
  Pass(kLostTimeout);
  EXPECT_TRUE(HasCopies(1));
  job_.servers.at(0)->memory.free = {};
  Until([&] { return !HasCopies(1); });
  EXPECT_EQ(Read(0, kSync), All(1));
}

TEST_F(MoveStory, AKeepThatWaitsForItsStepMovesWithItsPartition) {
  const auto spec = store::Spec::Sparse("idle", {.consistency = Sync(), .evict_idle_steps = 2});
  Begin({.workers = 2, .servers = 1});
  for (const int rank : {0, 1}) Succeed(worker(rank).Open(spec));
  for (int step = 0; step < 6; ++step) {
    Succeed(worker(1).Write(ps::ops::Keep{}, spec, kRows, {}, {}));
    Succeed(worker(1).Step());
  }
  job_.StartServer(1);
  Until([&] { return HasCopies(1); });
  job_.servers.at(0)->Tell(rpc::Method::Leave);
  Until([&] { return !HasCopies(0); });
  Succeed(worker(0).Push(spec, kRows, All(1)));
  for (int step = 0; step < 6; ++step) Succeed(worker(0).Step());
  EXPECT_EQ(Read(0, spec), All(1));
}

TEST_F(MoveStory, ASaveKeepsItsPrimariesUntilItIsWritten) {
  Begin({.workers = 1, .servers = 1, .partitions = 4});
  TakeStep(0, 1);
  job_.servers.at(0)->HangDisk(2 * kHeartbeatTimeout);
  const auto save = worker(0).SaveAsync("/saved", "", false);
  Succeed(save.fixed);
  job_.StartServer(1);
  Until([&] { return HasCopies(1) && MostInFlight() == 0; });
  ASSERT_FALSE(save.written.done());

  EXPECT_THAT(Await(save.written), Succeeds());
  EXPECT_EQ(Saved("/saved"), All(1));
  Until([&] { return Ready(); });
  EXPECT_EQ(PrimaryOf(0) + PrimaryOf(1) + PrimaryOf(2) + PrimaryOf(3), 2);
}

TEST_F(MoveStory, RowsExpireByTimeWithNoWritesAndKeepTheirAgeThroughAFailover) {
  const Duration idle = 10 * kHeartbeatTimeout;
  const auto spec = store::Spec::Sparse(
      "timed", {.evict_idle_time = std::chrono::duration_cast<std::chrono::milliseconds>(idle)});
  Begin({.workers = 1, .servers = 2, .replicas = 2});
  Succeed(worker(0).Open(spec));
  Succeed(Push(0, spec, 1));
  Pass(idle / 2);
  job_.servers.erase(PrimaryOf(0));
  Pass(idle * 4 / 10);
  EXPECT_EQ(Read(0, spec), All(1));
  Pass(idle * 3 / 10);
  EXPECT_EQ(Read(0, spec), All(0));
}

TEST_F(MoveStory, ARestoredRowIsAsOldAsWhenItWasSaved) {
  const Duration idle = 10 * kHeartbeatTimeout;
  const auto spec = store::Spec::Sparse(
      "timed", {.evict_idle_time = std::chrono::duration_cast<std::chrono::milliseconds>(idle)});
  Begin({.workers = 1, .servers = 1});
  Succeed(worker(0).Open(spec));
  Succeed(Push(0, spec, 1));
  Pass(idle * 3 / 10);
  Succeed(worker(0).Save("/saved", "", true));
  Pass(idle * 3 / 10);
  Succeed(worker(0).Save("/saved", "", true));
  Pass(3 * idle);
  ASSERT_EQ(Read(0, spec), All(0));

  Succeed(worker(0).Restore("/saved"));
  Pass(idle * 3 / 10);
  EXPECT_EQ(Read(0, spec), All(1));
  Pass(idle * 2 / 10);
  EXPECT_EQ(Read(0, spec), All(0));
}

TEST_F(MoveStory, ARestoredTableLosesNoRowToItsOldLimitBeforeItIsOpened) {
  const auto timed = [](Duration idle) {
    return store::Spec::Sparse(
        "timed", {.evict_idle_time = std::chrono::duration_cast<std::chrono::milliseconds>(idle)});
  };
  const Duration idle = 10 * kHeartbeatTimeout;
  Begin({.workers = 1, .servers = 2, .replicas = 2});
  Succeed(worker(0).Open(timed(idle)));
  Succeed(Push(0, timed(idle), 1));
  Succeed(worker(0).Save("/saved", "", false));
  job_.workers.clear();
  job_.servers.clear();
  job_.scheduler.reset();

  Begin({.workers = 1, .servers = 2, .replicas = 2});
  Succeed(worker(0).Restore("/saved"));
  Pass(2 * idle);
  job_.servers.erase(0);
  job_.StartServer(2);
  Until([&] { return Ready() && HasCopies(2); });
  Succeed(worker(0).Open(timed(4 * idle)));
  AuditCopies(job_);
  EXPECT_EQ(Read(0, timed(4 * idle)), All(1));
  Pass(3 * idle);
  EXPECT_EQ(Read(0, timed(4 * idle)), All(0));
}

}  // namespace
}  // namespace gradwire::sim
