#include "scheduler/balance.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace gradwire::scheduler {
namespace {

std::map<int, std::string> Servers(int count, int per_host = 1) {
  std::map<int, std::string> hosts;
  for (int server = 0; server < count; ++server) hosts[server] = std::to_string(server / per_host);
  return hosts;
}

int Spread(const std::vector<Target>& targets, int servers, bool primaries) {
  std::vector<int> counts(servers);
  for (const Target& target : targets) {
    for (const int server : primaries ? Target{target[0]} : target) ++counts.at(server);
  }
  return std::ranges::max(counts) - std::ranges::min(counts);
}

int NewCopies(const std::vector<Target>& before, const std::vector<Target>& after) {
  int added = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    for (const int server : after[i]) added += std::ranges::count(before[i], server) == 0 ? 1 : 0;
  }
  return added;
}

TEST(BalanceTest, GrowingAndShrinkingMoveOnlyWhatTheyMust) {
  for (int replicas = 1; replicas <= 3; ++replicas) {
    for (int servers = replicas; servers <= 9; ++servers) {
      std::vector<Target> start(64);
      Balance(Servers(servers), replicas, start);
      EXPECT_LE(Spread(start, servers, false), 1);
      EXPECT_LE(Spread(start, servers, true), 1);

      std::vector<Target> grown = start;
      Balance(Servers(servers + 1), replicas, grown);
      EXPECT_LE(Spread(grown, servers + 1, false), 1);
      EXPECT_LE(Spread(grown, servers + 1, true), 2);
      const int share = 64 * replicas / (servers + 1);
      EXPECT_EQ(NewCopies(start, grown), share);

      std::vector<Target> shrunk = grown;
      Balance(Servers(servers), replicas, shrunk);
      EXPECT_LE(Spread(shrunk, servers, false), 1);
      EXPECT_LE(NewCopies(grown, shrunk), share + replicas - 1);
    }
  }
}

TEST(BalanceTest, CopiesGoToDifferentHostsWhereThereAreSome) {
  std::vector<Target> targets(64);
  Balance(Servers(3, 3), 2, targets);
  for (const Target& target : targets) EXPECT_EQ(std::set(target.begin(), target.end()).size(), 2);
  Balance(Servers(6, 3), 2, targets);
  for (const Target& target : targets) EXPECT_NE(target.at(0) / 3, target.at(1) / 3);
  EXPECT_LE(Spread(targets, 6, false), 1);
}

}  // namespace
}  // namespace gradwire::scheduler
