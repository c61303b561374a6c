#include "scheduler/state.h"

#include <gtest/gtest.h>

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
  return state;
}

TEST(StateTest, EverythingComesBack) {
  const State state = State::Decode(SampleState().Encode()).value();
  EXPECT_EQ(state.Encode(), SampleState().Encode());
  EXPECT_TRUE(state.metadata.at("empty").empty());
  EXPECT_EQ(state.routes.at("actor").owner, kOwner);
  EXPECT_EQ(state.answers.at(kOwner).by_call.at(4)->text(), "yes");
  EXPECT_EQ(state.answers.at(kOwner).by_call.at(5).status().ToString(), "not_found: no");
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

}  // namespace
}  // namespace gradwire::scheduler
