#include <gtest/gtest.h>

#include "sim/nodes.h"

namespace gradwire::sim {
namespace {

class Aborter final : public MemberProcess {
 public:
  Aborter(Simulation& simulation, Network& network, const Config& config)
      : MemberProcess(simulation, network, config, "w") {
    Register({}, [](const auto&) {});
  }
  ~Aborter() override { Silence(); }
};

TEST(AbortTest, ADroppedWorkerCannotEndTheJob) {
  Simulation simulation(1);
  Network network(simulation);
  const auto pass = [&](Duration time) { simulation.RunUntil([] { return false; }, time); };
  Config config{.workers = 2, .servers = 0, .on_worker_loss = WorkerLoss::kDrop};
  const SchedulerProcess head(simulation, network, config, scheduler::Journal::NewState(config, 1));
  config.rank = 0;
  Aborter member(simulation, network, config);
  config.rank = 1;
  Aborter frozen(simulation, network, config);
  pass(std::chrono::seconds(1));

  frozen.Pause(2 * config.lost_timeout);
  frozen.Tell(rpc::Method::Abort);
  pass(3 * config.lost_timeout);
  EXPECT_TRUE(frozen.ended());
  EXPECT_EQ(head.membership().view.summary.phase, cluster::Phase::Running);

  member.Tell(rpc::Method::Abort);
  pass(std::chrono::seconds(1));
  EXPECT_EQ(head.membership().view.summary.failure, "worker/0 ended the job: ");
}

}  // namespace
}  // namespace gradwire::sim
