// Tables of one float a row, for tests that count.
#pragma once

#include <numeric>

#include "support/job.h"

namespace gradwire {

inline std::vector<uint64_t> FirstKeys(size_t count) {
  std::vector<uint64_t> keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

inline float ValueAt(const SparseTable& table, uint64_t key = 0) {
  float value = -1;
  EXPECT_THAT(table.Pull({&key, 1}, {&value, 1}), Succeeds());
  return value;
}

inline Status PushTo(const SparseTable& table, float gradient, uint64_t key = 0) {
  return table.Push({&key, 1}, {&gradient, 1});
}

// A synchronous sum.
inline SparseTable OpenTotal(Node& node) {
  return SparseTable::Open(node, "total", {.consistency = Sync{}}).value();
}

// Adds one to the total in each step up to `steps`, and gives the step as its state.
inline void CountTo(Node& node, uint64_t steps) {
  const SparseTable total = OpenTotal(node);
  while (node.steps() < steps && !testing::Test::HasFailure()) {
    ValueAt(total);
    EXPECT_THAT(PushTo(total, 1), Succeeds());
    EXPECT_THAT(node.Step(Buffer::Copy(StrCat(node.steps() + 1))), Succeeds());
  }
}

// Runs `work` on each worker of a new job in this process, which must end well.
inline void RunJob(const Config& config, const std::function<void(Node&)>& work) {
  const auto cluster = LocalCluster::Start(config).value();
  EXPECT_THAT(cluster->ForEachWorker([&](Node& node) {
    work(node);
    return Status();
  }),
              Succeeds());
  EXPECT_THAT(cluster->Finish(), Succeeds());
}

}  // namespace gradwire
