#include <fstream>

#include "support/job.h"

namespace gradwire {
namespace {

constexpr const char* kTask = "/job:ps/task:0";

std::string WriteSecretFile(const ScratchFolder& folder, const std::string& name) {
  std::string path = folder.path() + "/" + name;
  std::ofstream(path) << "a secret that is called " << name;
  return path;
}

ChannelSpec OneTaskAt(const std::string& address) {
  ChannelSpec spec;
  EXPECT_THAT(spec.AddHostPortsJob("ps", {address}), Succeeds());
  return spec;
}

// The channel outlives its cache.
std::shared_ptr<Channel> ChannelTo(const std::string& address, const Config& config = {}) {
  return ChannelCache::Create(OneTaskAt(address), config).value()->FindWorkerChannel(kTask).value();
}

void EchoBack(const Request& request) { request.Reply(request.payload()); }

TEST(StaticChannel, CarriesRequestsToATaskThatStartsLater) {
  const ReservedPort port;
  const auto channel = ChannelTo(port.address());
  const std::string large(3 << 20, 'x');
  const RequestId early = channel->SendMessageAsync("echo", Buffer::Copy(large), {});

  const auto server =
      TaskServer::Start(OneTaskAt(port.address()), kTask, {{"echo", EchoBack}}).value();
  EXPECT_TRUE(channel->Wait(early).value().at(0).text() == large);
  EXPECT_EQ(channel->SendMessageSync("echo", Buffer::Copy("hi")).value().text(), "hi");
  EXPECT_THAT(channel->SendMessageSync("wave", {}), FailsWith(Code::kNotFound, "wave"));
  EXPECT_THAT(ChannelTo(port.address(), {.job = "other"})->SendMessageSync("echo", {}),
              FailsWith(Code::kFailedPrecondition, "another job"));
}

TEST(StaticChannel, AFailureNamesTheTask) {
  const ReservedPort port;
  const auto channel = ChannelTo(port.address());
  EXPECT_THAT(channel->SendMessageSync("hold", {}, {.timeout = std::chrono::milliseconds(20)}),
              FailsWith(Code::kDeadlineExceeded, "/job:ps/replica:0/task:0"));

  Mailbox<Request> held;
  auto server = TaskServer::Start(OneTaskAt(port.address()), kTask,
                                  {{"keep", [&](const Request& request) { held.Put(request); }}})
                    .value();
  const RequestId id = channel->SendMessageAsync("keep", {}, {});
  const Request request = held.Take();
  server.reset();
  request.Reply();
  EXPECT_THAT(channel->Wait(id), FailsWith(Code::kUnavailable, "/job:ps/replica:0/task:0"));
}

TEST(StaticChannel, ASecretKeepsOthersOut) {
  const ReservedPort port;
  const ScratchFolder folder;
  const Config right{.secret_file = WriteSecretFile(folder, "right")};
  const auto spec = OneTaskAt(port.address());
  const auto server = TaskServer::Start(spec, kTask, {{"echo", EchoBack}}, right).value();
  EXPECT_THAT(ChannelTo(port.address(), right)->SendMessageSync("echo", {}), Succeeds());
  for (const Config& stranger :
       {Config{}, Config{.secret_file = WriteSecretFile(folder, "wrong")}}) {
    EXPECT_THAT(ChannelTo(port.address(), stranger)->SendMessageSync("echo", {}),
                FailsWith(Code::kPermissionDenied, "handshake"));
  }
  EXPECT_THAT(TaskServer::Start(spec, kTask, {}, {.bind_host = "0.0.0.0"}),
              FailsWith(Code::kFailedPrecondition, "GRADWIRE_INSECURE=1"));
}

// A static channel speaks a node's protocol, so only the secret stands in its way.
TEST(StaticChannel, ReachesAJobsServerOnlyIfTheJobHasNoSecret) {
  const ScratchFolder folder;
  for (const std::string& secret : {std::string(), WriteSecretFile(folder, "right")}) {
    std::atomic<int> handled = 0;
    TcpJob job({.secret_file = secret, .insecure = true});
    job.prepare = [&](Node& node) {
      node.Handle("count", [&](const Request& request) {
        ++handled;
        request.Reply();
      });
    };
    const auto reply = ChannelTo(job.Start()[Server(0)].address(), {.insecure = true})
                           ->SendMessageSync("count", {});
    EXPECT_EQ(reply.status().code(), secret.empty() ? Code::kOk : Code::kPermissionDenied);
    EXPECT_EQ(handled, secret.empty() ? 1 : 0);
    job.Finish();
  }
}

TEST(LiveChannel, FollowsTheJob) {
  TcpJob job;
  job.prepare = [](Node& node) {
    node.Handle("name", [&node](const Request& request) {
      request.Reply(Buffer::Copy(node.id().ToString()));
    });
  };
  const auto cache = ChannelCache::Create(job.Start().worker()).value();
  EXPECT_THAT(cache->ListWorkers(),
              testing::ElementsAre("/job:server/replica:0/task:0", "/job:worker/replica:0/task:0"));
  EXPECT_THAT(cache->FindWorkerChannel("/job:server/task:1"), FailsWith(Code::kNotFound, "task:1"));

  ASSERT_THAT(job.Launch(Server(1)).get(), Succeeds());
  Until([&] { return cache->ListWorkersInJob("server").size() == 2; });
  EXPECT_EQ(cache->TranslateTask("/job:server/task:1").value(), job[Server(1)].address());
  const auto channel = cache->FindWorkerChannel("/job:server/task:1").value();
  EXPECT_EQ(channel->SendMessageSync("name", {}).value().text(), "server/1");
  job.Finish();
}

}  // namespace
}  // namespace gradwire
