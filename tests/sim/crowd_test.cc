#include "sim/crowd.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

namespace gradwire::sim {
namespace {

CostPerNode Count(const Crowd& crowd) {
  const CostPerNode cost = RunCrowd(crowd);
  std::cout << crowd.workers << " workers, " << crowd.servers << " servers; for each node "
            << cost.requests << " requests, " << cost.bytes_sent << " bytes sent, "
            << cost.bytes_received << " received, " << cost.bytes_stored << " stored\n";
  return cost;
}

void ExpectNearlyTheSameCost(const Crowd& small, const Crowd& large) {
  const CostPerNode before = Count(small);
  const CostPerNode after = Count(large);
  EXPECT_LT(after.requests, 1.25 * before.requests);
  EXPECT_LT(after.bytes_sent, 1.25 * before.bytes_sent);
  EXPECT_LT(after.bytes_received, 1.25 * before.bytes_received);
  // The bytes stored depend on how recently the state file was rewritten.
  EXPECT_LT(after.bytes_stored, 2 * before.bytes_stored);
}

TEST(CrowdTest, TenTimesTheWorkersCostTheSchedulerNoMoreEach) {
  ExpectNearlyTheSameCost({.workers = 50, .servers = 4}, {.workers = 500, .servers = 4});
}

TEST(CrowdTest, LookUpsAndABarrierOutlastTheScheduler) {
  EXPECT_NO_THROW(RunCrowd({.workers = 100, .servers = 2, .scheduler_restarts = true}));
}

TEST(CrowdTest, TenThousandNodes) {
  if (std::getenv("GRADWIRE_LONG_TESTS") == nullptr) GTEST_SKIP() << "set GRADWIRE_LONG_TESTS=1";
  ExpectNearlyTheSameCost({.workers = 968, .servers = 32}, {.workers = 9968, .servers = 32});
}

}  // namespace
}  // namespace gradwire::sim
