#include "scheduler/state.h"

#include <gtest/gtest.h>

#include "scheduler/state_file.h"
#include "support/memory_disk.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

const NodeId kOwner{Role::kWorker, 1};

State SampleState() {
  State state{.job = 5};
  state.view.summary.version = 3;
  state.view.layout = cluster::LayoutOf({.workers = 2});
  state.view.members[kOwner].node = wire::PackNode(kOwner);
  state.view.members[kOwner].version = 2;
  state.metadata["empty"] = {};
  state.routes["actor"] = {"host:1", kOwner};
  state.answers[kOwner] = {4, {{4, Buffer::Copy("yes")}, {5, Status(Code::kNotFound, "no")}}};
  state.course.lineage = {{7, 0}, {6, 2}};
  state.course.resumptions = {{9, wire::PackNode(kOwner)}};
  state.meetings[8].number = 8;
  state.meetings[8].name = "epoch";
  return state;
}

TEST(StateTest, EverythingComesBack) {
  const State state = State::Decode(SampleState().Encode()).value();
  EXPECT_EQ(state.Encode(), SampleState().Encode());
  EXPECT_TRUE(state.metadata.at("empty").empty());
  EXPECT_EQ(state.routes.at("actor").owner, kOwner);
  EXPECT_EQ(state.answers.at(kOwner).by_call.at(4)->text(), "yes");
  EXPECT_EQ(state.answers.at(kOwner).by_call.at(5).status().ToString(), "not_found: no");
  EXPECT_EQ(state.course.lineage.at(1).save(), 2);
  EXPECT_EQ(state.course.resumptions.at(0).step(), 9);
  EXPECT_EQ(state.meetings.at(8).name, "epoch");
}

TEST(StateTest, AFileThatIsCutShortDamagedOrNewerIsRefused) {
  const std::string file = SampleState().Encode();
  for (size_t at = 0; at < file.size(); ++at) {
    EXPECT_EQ(State::Decode(file.substr(0, at)).status().code(), Code::kDataLoss) << at;
    std::string damaged = file;
    ++damaged[at];
    const bool version = at >= 8 && at < 16;
    EXPECT_EQ(State::Decode(damaged).status().code(),
              version ? Code::kFailedPrecondition : Code::kDataLoss)
        << at;
  }
}

TEST(StateTest, OnlyALastAppendMayBeTorn) {
  State state = SampleState();
  const std::string first = state.Encode();
  state.metadata.clear();
  state.routes = {{"other", {"host:2", kOwner}}};
  state.answers[kOwner] = {.watermark = 9, .open = {2}};
  const std::string second =
      first +
      state.Encode(
          {.since = 3, .metadata = {"empty"}, .routes = {"actor", "other"}, .answers = {kOwner}});
  EXPECT_EQ(State::Decode(second).value().Encode(), state.Encode());
  for (size_t at = first.size(); at < second.size(); ++at) {
    EXPECT_EQ(State::Decode(second.substr(0, at)).value().Encode(), first) << at;
    std::string damaged = second;
    ++damaged[at];
    EXPECT_EQ(State::Decode(damaged).value().Encode(), first) << at;
    EXPECT_EQ(State::Decode(damaged + state.Encode({.since = 3})).status().code(), Code::kDataLoss)
        << at;
  }
}

TEST(StateTest, AWriteThatSucceedsOutlastsACrashAndTheFileStaysSmall) {
  for (uint64_t fault = 0; fault < 12; ++fault) {
    MemoryDisk disk;
    StateFile file(disk, "");
    State state = SampleState();
    disk.FailAfter(fault);
    for (int round = 0; round < 300; ++round) {
      state.metadata["round"] = Buffer::Copy(std::to_string(round));
      const Edits edits{.since = 3, .metadata = {"round"}};
      ASSERT_TRUE(file.Write(state, edits).ok() || file.Write(state, edits).ok());
      if (round % 100 != 5) continue;
      disk.Crash();
      EXPECT_EQ(file.Read(5).value().Encode(), state.Encode());
    }
    EXPECT_LT(disk.Open("/scheduler.state").value()->size(), 20'000);
  }
}

TEST(StateTest, AnswersAreForgottenBehindACallThatStaysPending) {
  Answers answers;
  fb::CallHeadT head;
  for (uint64_t call = 2; call < 100; ++call) {
    head.watermark = call + 1;
    head.open = {1, call};
    answers.Trim(head);
    answers.by_call.emplace(call, Buffer());
    EXPECT_EQ(answers.by_call.size(), 1);
  }
  // An old head arrives late.
  head.watermark = 51;
  head.open = {1, 50};
  answers.Trim(head);
  EXPECT_TRUE(answers.Closed(50));
  EXPECT_FALSE(answers.Closed(1) || answers.Closed(99));
}

}  // namespace
}  // namespace gradwire::scheduler
