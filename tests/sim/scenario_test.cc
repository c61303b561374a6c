// GRADWIRE_SIM_SEEDS=FIRST-LAST runs other seeds, and with only one prints its story.
#include "sim/scenario.h"

#include <gtest/gtest.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace gradwire::sim {
namespace {

std::pair<uint64_t, uint64_t> Seeds() {
  const char* chosen = std::getenv("GRADWIRE_SIM_SEEDS");
  const std::string_view range = chosen != nullptr ? chosen : "1-500";
  const char* end = range.data() + range.size();
  uint64_t first = 0;
  uint64_t last = 0;
  const char* dash = std::from_chars(range.data(), end, first).ptr;
  if (dash != end) std::from_chars(dash + 1, end, last);
  return {first, std::max(first, last)};
}

// What a few hundred seeds must draw between them.
constexpr std::array kKinds = {
    // Faults.
    "cut from the scheduler", "disk fault", "one-way cut", "pause", "scheduler crash",
    "scheduler crash in a restore", "scheduler crash in a save", "scheduler crash in an align",
    "server crash", "server crash in a restore", "server crash in a save", "server joins",
    "server leaves", "suspension", "worker crash", "worker crash in a restore",
    "worker crash in a save", "worker crash in an align", "worker joins",
    // Features.
    "align", "all-gather", "background save", "barrier", "bounded staleness",
    "default failure settings", "dense tables", "erase", "failed step", "keep",
    "meetings at the bottom of the loop", "meetings at the top of the loop", "on_worker_loss drop",
    "restore after opening", "restore before opening", "restore in mid-run", "save",
    "server groups", "set", "slow worker", "synchronous push failed: cancelled",
    "synchronous push failed: deadline_exceeded", "synchronous push failed: invalid_argument",
    // Storage and eviction.
    "eviction by frequency", "expiry by time", "rows that come and go in half precision",
    "synchronous weights in half precision",
    // Chains and readers.
    "erased key in an incremental checkpoint", "incremental checkpoint",
    "incremental checkpoint with moved partitions", "reader comes", "reader dies",
    "reader follows to the end", "reader hangs",
    // Ends.
    "end: a circle of waits", "end: a partition was lost", "end: a worker died", "end: finished",
    "end: the scheduler died"};

TEST(SimulatorTest, EverySeedKeepsThePromises) {
  const auto [first, last] = Seeds();
  int violations = 0;
  std::map<std::string, int> counts;
  for (uint64_t seed = first; seed <= last && violations < 30; ++seed) {
    const Report report = RunScenario(seed, first == last);
    if (!report.violation.empty()) ADD_FAILURE() << "seed " << seed << ": " << report.violation;
    violations += report.violation.empty() ? 0 : 1;
    for (const auto& [kind, count] : report.counts) counts[kind] += count;
  }
  for (const auto& [kind, count] : counts) std::cout << "  " << count << " x " << kind << "\n";
  if (last - first + 1 < 500 || violations > 0) return;
  for (const char* kind : kKinds) EXPECT_GT(counts[kind], 0) << kind;
  EXPECT_GT(counts["end: finished"], (last - first) * 3 / 4);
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
