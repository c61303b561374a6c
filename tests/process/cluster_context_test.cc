#include "support/job.h"

namespace gradwire {
namespace {

void AnswerPings(Node& node) {
  node.Handle("ping", [](const Request& request) { request.Reply(); });
}

TEST(ClusterContext, WithNoClusterItHoldsALocalOne) {
  ClusterContext context;
  EXPECT_EQ(context.node(), nullptr);
  ASSERT_THAT(context.Initialize({.servers = 2}, AnswerPings), Succeeds());
  Node* node = context.node();
  ASSERT_THAT(context.Initialize(Config{}), Succeeds());
  EXPECT_EQ(context.node(), node);
  EXPECT_THAT(node->SendMessageSync(Server(1), "ping", {}), Succeeds());

  EXPECT_THAT(context.Finalize(), Succeeds());
  EXPECT_FALSE(context.initialized());
  EXPECT_THAT(context.Finalize(), Succeeds());
  EXPECT_THAT(context.Initialize(Config{.workers = 2}),
              FailsWith(Code::kInvalidArgument, "RunProcess"));
  EXPECT_FALSE(ClusterContext::Instance().initialized());
}

TEST(ClusterContext, RunsTheServerBesideItsWorkerAndWaitsForTheOthers) {
  const ReservedPort port;
  const auto process = [&](int number) {
    return Config{.scheduler = port.address(),
                  .workers = 2,
                  .servers = 2,
                  .hosts_scheduler = number == 0,
                  .process = number,
                  .separate_servers = false};
  };
  ClusterContext first;
  ClusterContext second;
  auto other =
      std::async(std::launch::async, [&] { return second.Initialize(process(1), AnswerPings); });
  ASSERT_THAT(first.Initialize(process(0), AnswerPings), Succeeds());
  ASSERT_THAT(other.get(), Succeeds());
  EXPECT_EQ(second.node()->id(), Worker(1));

  EXPECT_THAT(first.Finalize(std::chrono::milliseconds(20)),
              FailsWith(Code::kDeadlineExceeded, "worker/1"));
  EXPECT_THAT(second.node()->SendMessageSync(Server(0), "ping", {}), Succeeds());
  other = std::async(std::launch::async, [&] { return second.Finalize(); });
  EXPECT_THAT(first.Finalize(), Succeeds());
  EXPECT_THAT(other.get(), Succeeds());
}

TEST(RunProcess, AloneAWorkerThatRunsOutOfDataHoldsUpNoOther) {
  ::setenv("GRADWIRE_WORKERS", "2", 1);
  std::array<float, 1> total{};
  const auto work = [&](Node& node) {
    const auto table = DenseTable::Open(node, "sum", {.size = 1, .consistency = Sync{}}).value();
    const std::array<float, 1> one = {1};
    if (node.rank() == 1) return table.Push(one);
    for (int step = 0; step < 3; ++step) table.PushPull(one, total).ThrowIfError();
    return Status();
  };
  EXPECT_THAT(RunProcess({.work = work}), Succeeds());
  ::unsetenv("GRADWIRE_WORKERS");
  EXPECT_EQ(total[0], 4);
}

}  // namespace
}  // namespace gradwire
