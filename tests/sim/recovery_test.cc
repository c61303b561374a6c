// What a scheduler makes of the state that it finds in recovery_path.
#include "sim/nodes.h"
#include "support/job.h"

namespace gradwire::sim {
namespace {

class Bystander final : public MemberProcess {
 public:
  Bystander(Simulation& simulation, Network& network, const Config& config)
      : MemberProcess(simulation, network, config, "w") {
    Register({}, [](const auto&) {});
  }
  ~Bystander() override { Silence(); }
};

// Each test begins when the scheduler of a running job has just been killed.
class RecoveryTest : public testing::Test {
 protected:
  RecoveryTest() {
    StartScheduler();
    StartServer();
    for (const int rank : {0, 1}) StartWorker(rank);
    Pass(std::chrono::seconds(1));
    scheduler_.reset();
  }

  static Config ConfigOf(Role role, std::optional<int> rank) {
    Config config{.workers = 2, .servers = 1, .lanes = 1, .on_worker_loss = WorkerLoss::kWait};
    config.recovery_path = "/state";
    config.role = role;
    config.rank = rank;
    return config;
  }
  scheduler::State Stored() {
    return scheduler::Journal::Load(simulation_.disk, ConfigOf(Role::kScheduler, {}), 1).value();
  }
  void StartScheduler() { StartScheduler(Stored()); }
  void StartScheduler(scheduler::State state) {
    scheduler_.emplace(simulation_, network_, ConfigOf(Role::kScheduler, {}), std::move(state));
  }
  void StartServer() { server_.emplace(simulation_, network_, ConfigOf(Role::kServer, 0), "s"); }
  void StartWorker(std::optional<int> rank) {
    workers_.emplace_back(simulation_, network_, ConfigOf(Role::kWorker, rank));
  }
  void KillTheRest() {
    server_.reset();
    workers_.clear();
  }
  void Pass(Duration time) {
    simulation_.RunUntil([] { return false; }, time);
  }
  const fb::SummaryT& summary() const { return scheduler_->membership().view.summary; }

  Simulation simulation_{1};
  Network network_{simulation_};
  std::optional<SchedulerProcess> scheduler_;
  std::optional<ServerProcess> server_;
  std::list<Bystander> workers_;
};

TEST_F(RecoveryTest, OneSurvivorResumesTheJobHoweverLateItCalls) {
  workers_.clear();
  server_->Pause(std::chrono::seconds(5));
  StartScheduler();
  for (const int rank : {0, 1}) StartWorker(rank);
  Pass(std::chrono::seconds(4));
  EXPECT_EQ(summary().term, 0);
  Pass(std::chrono::seconds(6));
  EXPECT_EQ(summary().term, 2);
  EXPECT_EQ(summary().phase, cluster::Phase::Running);
  for (const Bystander& worker : workers_) EXPECT_EQ(worker.membership().self.generation, 2);
}

TEST_F(RecoveryTest, NewNodesForTheWholeLayoutStartAfresh) {
  KillTheRest();
  scheduler::State state = Stored();
  state.metadata["old"] = Buffer::Copy("value");
  StartScheduler(std::move(state));
  StartServer();
  StartWorker(1);
  StartWorker({});
  Pass(std::chrono::seconds(1));
  EXPECT_EQ(summary().term, 1);
  EXPECT_THAT(Stored().metadata, testing::IsEmpty());
  EXPECT_EQ(server_->membership().self.generation, 1);
  EXPECT_FALSE(server_->membership().self.late);
}

TEST_F(RecoveryTest, PartOfANewJobGivesUpAndLeavesTheState) {
  KillTheRest();
  StartScheduler();
  StartServer();
  for (const int rank : {0, 0, 2}) StartWorker(rank);
  Pass(Config().start_timeout + std::chrono::seconds(1));
  ASSERT_TRUE(scheduler_->ended());
  EXPECT_THAT(*scheduler_->membership().end,
              FailsWith(Code::kDeadlineExceeded, "only 1 of 2 workers and 1 of 1 servers"));
  EXPECT_EQ(Stored().view.members.size(), 3);
}

TEST_F(RecoveryTest, AJobThatHadEndedGivesWayToTheFirstNewNode) {
  KillTheRest();
  scheduler::State state = Stored();
  state.view.summary.phase = cluster::Phase::Ended;
  StartScheduler(std::move(state));
  StartWorker(0);
  Pass(std::chrono::seconds(1));
  EXPECT_EQ(summary().phase, cluster::Phase::Starting);
  EXPECT_EQ(workers_.front().membership().self.generation, 1);
}

TEST_F(RecoveryTest, SurvivorsStillHearThatTheirJobHasEnded) {
  scheduler::State state = Stored();
  state.view.summary.phase = cluster::Phase::Ended;
  StartScheduler(std::move(state));
  Pass(std::chrono::seconds(5));
  ASSERT_TRUE(scheduler_->ended() && server_->ended());
  EXPECT_THAT(*server_->membership().end, Succeeds());
}

}  // namespace
}  // namespace gradwire::sim
