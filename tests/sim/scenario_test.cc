// GRADWIRE_SIM_SEEDS=FIRST-LAST runs other seeds, and with only one prints its story.
#include "sim/scenario.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <sstream>

namespace gradwire::sim {
namespace {

std::pair<uint64_t, uint64_t> Seeds() {
  const char* chosen = std::getenv("GRADWIRE_SIM_SEEDS");
  std::istringstream range(chosen != nullptr ? chosen : "1-500");
  uint64_t first = 0;
  uint64_t last = 0;
  char dash = 0;
  range >> first >> dash >> last;
  return {first, std::max(first, last)};
}

TEST(SimulatorTest, EverySeedKeepsThePromises) {
  const auto [first, last] = Seeds();
  uint64_t finished = 0;
  int violations = 0;
  std::map<std::string, int> faults;
  for (uint64_t seed = first; seed <= last && violations < 10; ++seed) {
    const Report report = RunScenario(seed, first == last);
    EXPECT_EQ(report.violation, "") << "seed " << seed;
    violations += report.violation.empty() ? 0 : 1;
    finished += report.finished ? 1 : 0;
    for (const auto& [fault, count] : report.faults) faults[fault] += count;
  }
  std::cout << finished << " of " << last - first + 1
            << " jobs finished; the others ran out of copies or servers\n";
  for (const auto& [fault, count] : faults) std::cout << "  " << count << " x " << fault << "\n";
  if (last - first < 100) return;
  EXPECT_GT(finished, (last - first) * 9 / 10);
  EXPECT_EQ(faults.size(), 11);
}

// A replaced primary once served a step that lacked a worker who had joined, and a folder once went
// unsynced after a failed attempt. These seeds drew that when they were added.
TEST(SimulatorTest, SeedsThatFoundFaults) {
  for (const uint64_t seed :
       {28686, 36743, 53435, 55709, 61662, 65985, 79546, 85961, 90024, 92063}) {
    EXPECT_EQ(RunScenario(seed).violation, "") << "seed " << seed;
  }
}

TEST(SimulatorTest, ASeedReplaysExactly) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    const uint64_t digest = RunScenario(seed).digest;
    EXPECT_EQ(RunScenario(seed).digest, digest) << "seed " << seed;
    EXPECT_NE(RunScenario(seed + 1).digest, digest) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gradwire::sim
