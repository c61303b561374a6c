#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "gradwire/admin.h"
#include "net/host.h"
#include "support/job.h"

namespace gradwire {
namespace {

// Whether `work` passes its expectations in a forked child.
template <typename Work>
bool PassesInChild(const Work& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    work();
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, AChildIsRefusedAndItsParentGoesOn) {
  auto cluster = LocalCluster::Start({.workers = 2}).value();
  Node& node = cluster->worker(1);
  const auto table = DenseTable::Open(node, "sum", {.size = 1}).value();
  const std::array<float, 1> one = {1};
  Mailbox<Request> requests;
  cluster->server(0).Handle("later", [&](const Request& request) { requests.Put(request); });
  const RequestId pending = node.SendMessageAsync(Server(0), "later", {});
  const Request request = requests.Take();

  // Some of the forks then find the loop's lock taken.
  std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::ignore = node.Hosts(Role::kWorker);
  });
  for (int round = 0; round < 10; ++round) {
    EXPECT_TRUE(PassesInChild([&] {
      const auto refused = FailsWith(Code::kFailedPrecondition, "forked child");
      EXPECT_EQ(node.id(), Worker(1));
      EXPECT_EQ(node.num_workers(), 2);
      EXPECT_THAT(table.Push(one), refused);
      EXPECT_THAT(node.Wait(table.PushAsync(one)), refused);
      EXPECT_THAT(DenseTable::Open(node, "other", {.size = 1}), refused);
      EXPECT_THAT(node.Wait(node.SendMessageAsync(Server(0), "later", {})), refused);
      EXPECT_THAT(node.Wait(pending), refused);
      EXPECT_THAT(node.Barrier(), refused);
      EXPECT_THAT(node.RegisterRoute("actor"), refused);
      EXPECT_THAT(node.Save("folder"), refused);
      EXPECT_THAT(node.Restore("folder"), refused);
      EXPECT_THAT(node.Start(), refused);
      EXPECT_THAT(node.Leave(), refused);
      EXPECT_THAT(node.Finish(), refused);
      node.Cancel(pending);
      request.Reply(Buffer::Copy("from the child"));
      node.Abort("from the child");
      cluster.reset();
    }));
  }

  request.Reply(Buffer::Copy("from the parent"));
  EXPECT_EQ(node.Wait(pending).value().at(0).text(), "from the parent");
  std::array<float, 1> sum{};
  EXPECT_THAT(table.PushPull(one, sum), Succeeds());
  EXPECT_EQ(sum[0], 1);
  EXPECT_THAT(cluster->Finish(), Succeeds());
}

TEST(Fork, AChildLeavesAnAdminAlone) {
  TcpJob job;
  job.Start();
  auto admin = Admin::Connect(job.config).value();
  EXPECT_TRUE(PassesInChild([&] {
    EXPECT_THAT(admin->GetStatus(), FailsWith(Code::kFailedPrecondition, "forked child"));
    admin.reset();
  }));
  EXPECT_THAT(admin->GetStatus(), Succeeds());
  job.Finish();
}

TEST(Fork, AChildDoesNotKeepItsParentLookingAlive) {
  TcpJob job;
  job.Start();
  const auto inbox = net::Resolve(Address::Parse(job.worker().address()).value()).value();
  const auto accepts = [&] {
    const Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    return ::connect(socket.get(), inbox.get(), inbox.size) == 0;
  };
  std::array<int, 2> pipe{};
  ASSERT_EQ(::pipe(pipe.data()), 0);
  const Descriptor read_end(pipe[0]);
  Descriptor write_end(pipe[1]);
  const pid_t child = ::fork();
  if (child == 0) {
    write_end = Descriptor();
    char byte = 0;
    ::_exit(static_cast<int>(::read(read_end.get(), &byte, 1)));
  }

  EXPECT_TRUE(accepts());
  job.Kill(Worker(0));
  Until([&] { return !accepts(); });
  write_end = Descriptor();
  EXPECT_EQ(::waitpid(child, nullptr, 0), child);
}

}  // namespace
}  // namespace gradwire
