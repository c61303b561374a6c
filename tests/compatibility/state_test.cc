#include <gtest/gtest.h>

#include <set>

#include "base/disk.h"
#include "base/text.h"
#include "scheduler/state.h"

namespace gradwire::scheduler {
namespace {

State Sample(int version) {
  const std::string path = StrCat(GRADWIRE_SOURCE_DIR "/tests/compatibility/v", version,
                                  "/samples/recovery/scheduler.state");
  return State::Decode(ReadFile(*NewSystemDisk(), path, SIZE_MAX).value()).value();
}

class StoredStateTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Version, StoredStateTest, testing::Range<int>(1, kStateFormatVersion + 1));

TEST_P(StoredStateTest, IsRead) {
  const State state = Sample(GetParam());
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

TEST(StoredCourseTest, Version2HasTheRunAndItsMeetings) {
  const State state = Sample(2);
  ASSERT_EQ(state.course.lineage.size(), 2);  // The job, and its own save that it restored.
  EXPECT_EQ(state.course.lineage[0].run(), state.course.lineage[1].run());
  ASSERT_FALSE(state.meetings.empty());
  EXPECT_EQ(state.meetings.rbegin()->second.steps.size(), 1);
}

}  // namespace
}  // namespace gradwire::scheduler
