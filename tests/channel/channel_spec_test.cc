#include <gmock/gmock.h>

#include "gradwire/channel.h"

namespace gradwire {
namespace {

ChannelSpec TwoJobs() {
  ChannelSpec spec;
  EXPECT_TRUE(spec.AddHostPortsJob("worker", {"a:1", "[::1]:2"}).ok());
  EXPECT_TRUE(spec.AddHostPortsJob("ps", {{10, "c:3"}, {9, "10.0.0.1:4"}}).ok());
  return spec;
}

TEST(TaskName, TakesEverySpelling) {
  for (const char* name :
       {"/job:ps/replica:0/task:7", "/job:ps/task:7", "/job:ps/replica:00/task:007",
        "/task:7/job:ps", "/job:ps/task:7/device:GPU:0", "/job:ps/replica:0/task:7/cpu:0"}) {
    EXPECT_EQ(TaskName::Parse(name).value().ToString(), "/job:ps/replica:0/task:7") << name;
  }
}

TEST(TaskName, RefusesTheRest) {
  EXPECT_EQ(TaskName::Parse("/job:ps/replica:1/task:0").status().code(), Code::kNotFound);
  for (const char* name : {"", "/", "job:ps/task:0", "/job:ps", "/task:0", "/job:/task:0",
                           "/job:ps/task:-1", "/job:ps/task:1x", "/job:ps/task:99999999999",
                           "/job:ps/task:0/task:1", "/job:ps/task:0/", "/job:ps/task:0/rack:1"}) {
    EXPECT_EQ(TaskName::Parse(name).status().code(), Code::kInvalidArgument) << name;
  }
}

TEST(ChannelSpec, RefusesADuplicateJobOrABadAddress) {
  ChannelSpec spec = TwoJobs();
  EXPECT_EQ(spec.AddHostPortsJob("ps", {"d:5", "e:6"}).code(), Code::kAlreadyExists);
  for (const char* address : {"a", "a:", "a:0", "a:70000", "a/b:1", "::1:1"}) {
    EXPECT_EQ(spec.AddHostPortsJob("new", {address}).code(), Code::kInvalidArgument) << address;
  }
  EXPECT_FALSE(spec.AddHostPortsJob("a/b", {"a:1"}).ok());
  EXPECT_FALSE(spec.AddHostPortsJob("new", {{-1, "a:1"}}).ok());
  EXPECT_EQ(spec.jobs().size(), 2U);
}

TEST(ChannelCache, ListsAndTranslates) {
  const auto cache = ChannelCache::Create(TwoJobs()).value();
  EXPECT_THAT(cache->ListWorkers(),
              testing::ElementsAre("/job:worker/replica:0/task:0", "/job:worker/replica:0/task:1",
                                   "/job:ps/replica:0/task:9", "/job:ps/replica:0/task:10"));
  EXPECT_EQ(cache->ListWorkersInJob("ps").size(), 2U);
  EXPECT_TRUE(cache->ListWorkersInJob("chief").empty());
  EXPECT_EQ(cache->TranslateTask("/job:worker/task:1").value(), "[::1]:2");
  EXPECT_EQ(cache->TranslateTask("/job:ps/task:0").status().code(), Code::kNotFound);
  EXPECT_EQ(cache->FindWorkerChannel("/job:chief/task:0").status().code(), Code::kNotFound);
}

TEST(ChannelCache, MakesChannelsOnFirstUseAndTakesTurns) {
  const ChannelFactory usual = NewChannelFactory({}).value();
  std::vector<std::string> made;
  bool refuse = false;
  const auto factory = [&](const ChannelTarget& target) -> Result<std::shared_ptr<Channel>> {
    if (refuse) return Status(Code::kUnavailable, "not now");
    made.push_back(target.address + "#" + std::to_string(target.slot));
    return usual(target);
  };
  const auto cache =
      ChannelCache::Create(TwoJobs(), {}, {.channels_per_target = 2, .factory = factory}).value();
  EXPECT_TRUE(made.empty());

  const auto first = cache->FindWorkerChannel("/job:ps/task:10").value();
  refuse = true;
  EXPECT_EQ(cache->FindWorkerChannel("/job:ps/task:10").status().code(), Code::kUnavailable);
  refuse = false;
  const auto second = cache->FindWorkerChannel("/task:010/job:ps").value();
  EXPECT_NE(first, second);
  EXPECT_EQ(cache->FindWorkerChannel("/job:ps/task:10").value(), first);
  EXPECT_EQ(cache->FindWorkerChannel("/job:ps/task:10").value(), second);
  EXPECT_THAT(made, testing::ElementsAre("c:3#0", "c:3#1"));
  EXPECT_FALSE(ChannelCache::Create(TwoJobs(), {}, {.channels_per_target = 0}).ok());
}

}  // namespace
}  // namespace gradwire
