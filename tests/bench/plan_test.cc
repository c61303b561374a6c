#include "bench/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "bench/transports.h"

namespace gradwire::bench {
namespace {

using ::testing::ElementsAre;

// What runs of Gradwire, a system with only TCP, and one with shared memory too.
std::vector<std::string> Planned(const std::vector<std::string>& transports) {
  const std::vector<System> systems = {GradwireSystem(), SocketSystem(), {"mpi", {"tcp", "shm"}}};
  const Options options{.systems = {"all"}, .transports = transports};
  std::vector<std::string> names;
  for (const Setup& setup : PlanSetups(FindWorkload("rtt"), systems, options)) {
    names.push_back(setup.system + " " + setup.transport);
  }
  return names;
}

TEST(PlanTest, OtherSystemsRunOnceOverTcp) {
  EXPECT_THAT(
      Planned({"zeromq", "direct", "tcp"}),
      ElementsAre("gradwire tcp", "gradwire direct", "gradwire zeromq", "socket tcp", "mpi tcp"));
  EXPECT_THAT(Planned({"direct", "shm"}),
              ElementsAre("gradwire direct", "gradwire shm", "socket tcp", "mpi tcp", "mpi shm"));
  EXPECT_THAT(Planned({"shm"}), ElementsAre("gradwire shm", "socket tcp", "mpi shm"));
}

TEST(PlanTest, TcpAndShmKeepTheDefaults) {
  const Config defaults;
  EXPECT_EQ(FindTransport("tcp").direct_links, defaults.direct_links);
  EXPECT_EQ(FindTransport("shm").direct_links, defaults.direct_links);
  EXPECT_EQ(FindTransport("shm").share_memory, defaults.share_memory);
}

TEST(PlanTest, AJobsTransportIsNamedAfterItsSettings) {
  Config config;
  config.direct_links = DirectLinks::kAll;
  EXPECT_EQ(TransportOfJob(config), "auto");
  config.share_memory = false;
  EXPECT_EQ(TransportOfJob(config), "direct");
  config.direct_links = DirectLinks::kNone;
  EXPECT_EQ(TransportOfJob(config), "zeromq");
  config.direct_links = DirectLinks::kTables;
  EXPECT_EQ(TransportOfJob(config), "tcp");
}

}  // namespace
}  // namespace gradwire::bench
