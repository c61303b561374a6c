#include "gradwire/topology.h"

#include <random>
#include <set>

#include "base/text.h"
#include "settings/placement.h"
#include "settings/support.h"

namespace gradwire {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Each process's members, as role, group and index: "w0.0 s0.0|w0.1".
std::string Layout(const TopologySpec& spec) {
  const Topology topology = Topology::Create(spec).value();
  std::string text;
  for (int process = 0; process < topology.num_processes(); ++process) {
    for (const GroupMember& member : topology.MembersIn(process)) {
      text += StrCat(ToString(member.role)[0], member.group, ".", member.index, " ");
    }
    text.back() = '|';
  }
  return text;
}

TEST(Topology, PlacesTheClassicSchemes) {
  EXPECT_EQ(Layout({{1, 3, 1}, {1, 2, 1}, true}), "w0.0|w0.1|w0.2|s0.0|s0.1|");
  EXPECT_EQ(Layout({{1, 3, 1}, {1, 3, 1}, false}), "w0.0 s0.0|w0.1 s0.1|w0.2 s0.2|");
  EXPECT_EQ(Layout({{2, 2, 1}, {1, 2, 1}, true}), "w0.0|w0.1|w1.0|w1.1|s0.0|s0.1|");
  EXPECT_EQ(Layout({{3, 1, 1}, {3, 1, 1}, false}), "w0.0 s0.0|w1.0 s1.0|w2.0 s2.0|");
}

TEST(Topology, AnswersEveryQuery) {
  const Topology topology =
      Topology::Create({{4, 1, 2}, {2, 1, 2}, true, {"a:1", "b:2", "c:3"}, "/w/"}).value();
  EXPECT_THAT(topology.GroupsIn(1, Role::kWorker), ElementsAre(2, 3));
  EXPECT_TRUE(topology.HasServers(2) && !topology.HasWorkers(2) && !topology.HasServers(3));
  EXPECT_EQ(topology.ServerGroupOf(1).value(), 0);
  EXPECT_EQ(topology.ServerGroupOf(2).value(), 1);
  EXPECT_EQ(topology.Endpoint(2).value(), "c:3");
  EXPECT_EQ(topology.checkpoint_folder(), "/w/checkpoint");
  EXPECT_EQ(topology.visualization_folder(), "/w/visualization");
  EXPECT_EQ(topology.ProcessOf({Role::kWorker, 4, 0}).status().code(), Code::kNotFound);
  EXPECT_EQ(topology.Endpoint(3).status().code(), Code::kNotFound);
  EXPECT_TRUE(topology.MembersIn(-1).empty());
}

TEST(Topology, RefusesCountsThatDoNotDivide) {
  const auto why = [](const TopologySpec& spec) {
    return Topology::Create(spec).status().ToString();
  };
  EXPECT_THAT(why({{1, 3, 2}}), HasSubstr("workers_per_process (2) must divide"));
  EXPECT_THAT(why({{2, 1, 1}, {2, 3, 2}}), HasSubstr("must divide the other"));
  EXPECT_THAT(why({{3, 1, 1}, {2, 1, 1}}), HasSubstr("multiple of server_groups"));
  EXPECT_THAT(why({{1, 1, 0}}), HasSubstr("at least 1"));
  EXPECT_THAT(why({{65536, 65536, 1}}), HasSubstr("the limit is"));
  EXPECT_THAT(why({.endpoints = {"a:1"}}), HasSubstr("2 processes"));
}

void ExpectEachMemberOnce(const Topology& topology) {
  std::set<NodeId> seen;
  for (int process = 0; process < topology.num_processes(); ++process) {
    const std::vector<GroupMember> members = topology.MembersIn(process);
    ASSERT_FALSE(members.empty());
    for (const GroupMember& member : members) {
      ASSERT_EQ(topology.ProcessOf(member).value(), process);
      ASSERT_TRUE(seen.insert(topology.NodeOf(member).value()).second);
    }
    if (topology.spec().separate_servers) {
      ASSERT_NE(topology.HasWorkers(process), topology.HasServers(process));
    }
  }
  std::set<NodeId> all;
  for (int rank = 0; rank < topology.num_workers(); ++rank) all.insert({Role::kWorker, rank});
  for (int rank = 0; rank < topology.num_servers(); ++rank) all.insert({Role::kServer, rank});
  ASSERT_EQ(seen, all);
}

TEST(Topology, EveryAcceptedOnePlacesEachMemberExactlyOnce) {
  std::seed_seq seed{3};
  std::mt19937 random(seed);
  const auto draw = [&] { return static_cast<int>(random() % 10) - 1; };
  int accepted = 0;
  for (int trial = 0; trial < 100000; ++trial) {
    const auto topology =
        Topology::Create({{draw(), draw(), draw()}, {draw(), draw(), draw()}, trial % 2 == 0});
    if (!topology.ok()) continue;
    ++accepted;
    ASSERT_NO_FATAL_FAILURE(ExpectEachMemberOnce(*topology)) << "trial " << trial;
  }
  EXPECT_GT(accepted, 500);
}

TEST(Topology, AConfigMadeInCodeTakesNoUrlForAFolder) {
  for (const auto folder :
       {&Config::workspace, &Config::checkpoint_dir, &Config::recovery_path, &Config::log_dir}) {
    Config config;
    config.*folder = "gs://bucket/run";
    EXPECT_THAT(config.Validate().message(), testing::HasSubstr("is a URL"));
  }
}

TEST(Topology, SettingsGiveAProcessItsNodes) {
  const SavedFile file(R"({"worker_groups": 2, "workers_per_group": 2, "workers_per_process": 2,
      "servers_per_group": 2, "separate_servers": false, "endpoints": ["a:100", "b:200"],
      "workspace": "w"})");
  const Settings settings = Resolved(file.environment(), {{"process", "1"}});
  EXPECT_EQ(settings.workers, 4);
  EXPECT_EQ(settings.rank, 2);
  EXPECT_EQ(settings.checkpoint_dir, std::filesystem::absolute("w/checkpoint").string());
  std::vector<std::string> nodes;
  const auto configs = NodesOfProcess(settings);
  for (const Config& node : *configs) {
    nodes.push_back(StrCat(NodeId{node.role, node.rank.value_or(-1)}, " ", node.advertise_host, ":",
                           node.port));
  }
  EXPECT_THAT(nodes, ElementsAre("worker/2 b:200", "worker/3 b:201", "server/1 b:202"));
  EXPECT_THAT(Refusal(file.environment(), {{"workers", "6"}}), HasSubstr("one or the other"));
  EXPECT_THAT(Refusal(file.environment(), {{"process", "2"}}), HasSubstr("has 2 processes"));
}

}  // namespace
}  // namespace gradwire
