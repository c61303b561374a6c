#include <gtest/gtest.h>

#include <set>

#include "base/disk.h"
#include "scheduler/state.h"

namespace gradwire::scheduler {
namespace {

TEST(StoredStateTest, Version1IsRead) {
  const std::string path =
      GRADWIRE_SOURCE_DIR "/tests/compatibility/v1/samples/recovery/scheduler.state";
  const State state = State::Decode(ReadFile(*NewSystemDisk(), path, SIZE_MAX).value()).value();

  const NodeId worker{Role::kWorker, 0};
  EXPECT_EQ(state.metadata.at("kept").text(), "word");
  EXPECT_EQ(state.routes.at("kept").address, "elsewhere:1");
  EXPECT_EQ(state.routes.at("kept").owner, worker);
  EXPECT_FALSE(state.metadata.contains("gone") || state.routes.contains("gone"));

  // Server 2 has joined, and server 1 has been drained.
  const cluster::View& view = state.view;
  EXPECT_EQ(view.summary.phase, cluster::Phase::Running);
  EXPECT_TRUE(view.summary.last_checkpoint.ends_with("gradwire-checkpoint-000001"));
  EXPECT_EQ(view.members.at(worker).standing, cluster::Standing::Active);
  EXPECT_EQ(view.members.at({Role::kServer, 1}).standing, cluster::Standing::Left);
  ASSERT_EQ(view.placements.size(), 2);
  for (const fb::PlacementT& placement : view.placements) {
    std::set<int> servers;
    for (const fb::Copy& copy : placement.copies) servers.insert(copy.server());
    EXPECT_EQ(servers, (std::set{0, 2}));
  }
}

}  // namespace
}  // namespace gradwire::scheduler
