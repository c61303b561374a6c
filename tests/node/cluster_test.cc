#include <fstream>

#include "support/job.h"

namespace gradwire {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;

std::vector<std::string> Texts(const std::vector<Buffer>& buffers) {
  std::vector<std::string> texts;
  texts.reserve(buffers.size());
  for (const Buffer& buffer : buffers) texts.emplace_back(buffer.text());
  return texts;
}

TEST(ClusterTest, ALifeCycleCallMayBeRepeated) {
  TcpJob job({.workers = 2});
  Node& node = job.Start().worker(1);
  EXPECT_THAT(node.Start(), Succeeds());
  EXPECT_EQ(node.state(), NodeState::kReady);
  EXPECT_EQ(node.cluster_state(), ClusterState::kReady);
  EXPECT_EQ(node.id(), Worker(1));
  EXPECT_THAT(node.address(), testing::StartsWith("127.0.0.1:"));
  EXPECT_THAT(node.Hosts(Role::kWorker), testing::SizeIs(2));
  EXPECT_THAT(node.Finish(milliseconds(1)), FailsWith(Code::kDeadlineExceeded, "worker/0"));
  job.Finish();
  job.Finish();
  EXPECT_EQ(node.state(), NodeState::kFinished);
  EXPECT_EQ(node.cluster_state(), ClusterState::kExit);
  EXPECT_EQ(node.num_workers(), 2);
}

TEST(ClusterTest, TheSchedulerHandsOutRanksAndRefusesASurplusNode) {
  TcpJob job({.workers = 2, .servers = 0});
  job.Launch(kScheduler);
  const auto first = job.Launch(Worker(7), job.config);
  EXPECT_THAT(job.Launch(Worker(8), job.config).get(), Succeeds());
  EXPECT_THAT(first.get(), Succeeds());
  EXPECT_EQ(job.worker(7).rank() + job.worker(8).rank(), 1);
  EXPECT_THAT(job.Launch(Worker(9), job.config).get(),
              FailsWith(Code::kFailedPrecondition, "no place for another"));
}

TEST(ClusterTest, AKnownIdGetsItsRankBack) {
  TcpJob job({.workers = 2, .servers = 0, .on_worker_loss = WorkerLoss::kWait});
  job.Launch(kScheduler);
  std::vector<Config> named(2, job.config);
  for (int rank = 0; rank < 2; ++rank) {
    named[rank].node_id = StrCat("pod-", rank);
    job.Launch(Worker(rank), named[rank]);
    job.AwaitLog({"event=node_joined"});
  }
  Until([&] { return job.worker(1).state() == NodeState::kReady; });
  job.Kill(Worker(0));
  job.Kill(Worker(1));
  EXPECT_THAT(job.Launch(Worker(1), named[1]).get(), Succeeds());
  EXPECT_EQ(job.worker(1).rank(), 1);
}

TEST(ClusterTest, AStalledStartSaysWhoIsMissingAndFails) {
  TcpJob job({.workers = 3, .start_timeout = milliseconds(4500)});
  const auto scheduler = job.Launch(kScheduler);
  const auto worker = job.Launch(Worker(1));
  job.AwaitLog({"event=wait ", "node=scheduler", "what=start", "for=server/0,worker/0,worker/2 "});
  job.AwaitLog({"event=wait ", "node=worker/1", "for=server/0,worker/0,worker/2 "});
  EXPECT_THAT(worker.get().ToString(), testing::HasSubstr("missing: server/0,worker/0,worker/2"));
  EXPECT_THAT(scheduler.get().ToString(),
              testing::HasSubstr("missing: server/0,worker/0,worker/2"));
}

TEST(ClusterTest, AStartWithNoSchedulerNamesIt) {
  TcpJob job({.start_timeout = milliseconds(50)});
  EXPECT_THAT(job.Launch(Worker(0)).get(),
              FailsWith(Code::kDeadlineExceeded, job.config.scheduler));
}

TEST(ClusterTest, AStrangerIsRefusedWithTheReason) {
  TcpJob job({.workers = 2, .heartbeat_timeout = std::chrono::seconds(2)});
  job.Launch(kScheduler);
  Config other = job.ConfigOf(Worker(0));
  other.job = "other";
  EXPECT_THAT(job.Launch(Worker(0), other).get(),
              FailsWith(Code::kFailedPrecondition, "another job"));
  EXPECT_GE(job[kScheduler].counters().dropped_messages, 1);
  other = job.ConfigOf(Worker(0));
  other.workers = 5;
  EXPECT_THAT(job.Launch(Worker(0), other).get(),
              FailsWith(Code::kFailedPrecondition, "workers=5"));

  job.Launch(Worker(0));
  job.AwaitLog({"event=node_joined"});
  EXPECT_THAT(job.Launch(Worker(1), job.ConfigOf(Worker(0))).get(),
              FailsWith(Code::kAlreadyExists, "worker/0 is already running"));
}

TEST(ClusterTest, AnUnreachableAddressIsReportedByNodeAndAddress) {
  TcpJob job({.heartbeat_timeout = std::chrono::seconds(1)});
  const auto scheduler = job.Launch(kScheduler);
  Config wrong = job.ConfigOf(Server(0));
  wrong.bind_host = "127.0.0.1";
  wrong.advertise_host = "127.0.0.9";
  EXPECT_THAT(job.Launch(Server(0), wrong).get(),
              FailsWith(Code::kFailedPrecondition, "advertises 127.0.0.9:"));
  EXPECT_THAT(scheduler.get(), FailsWith(Code::kFailedPrecondition, "server/0"));
}

TEST(ClusterTest, BarriersAndGathersTakeARoleOrAGroup) {
  TcpJob job({.workers = 4, .worker_groups = 2});
  job.Start().ForEach(Role::kWorker, [](Node& node) {
    const Buffer own = Buffer::Copy(StrCat(node.rank()));
    for (int round = 0; round < 20; ++round)
      EXPECT_THAT(Texts(*node.AllGather(own)), ElementsAre("0", "1", "2", "3"));
    if (node.group() == 1) {
      EXPECT_THAT(Texts(*node.AllGather(own, {.group = 1})), ElementsAre("2", "3"));
    }
  });
  job.ForEach({}, [](Node& node) {
    if (node.role() == Role::kScheduler) return;
    const auto all = node.AllGather(Buffer::Copy(node.id().ToString()), {.everyone = true});
    EXPECT_EQ(Texts(*all).front(), "server/0");
    EXPECT_EQ(all->size(), 5);
  });
  EXPECT_THAT(job.worker(0).Barrier({.group = 1}),
              FailsWith(Code::kInvalidArgument, "worker/0 is not in"));
}

TEST(ClusterTest, ABarrierThatIsGivenUpNamesTheAbsentAndDoesNotCount) {
  TcpJob job({.workers = 2, .heartbeat_timeout = std::chrono::seconds(2)});
  job.Start();
  Status given_up;
  do {
    given_up =
        job.worker(0).AllGather(Buffer::Copy("old"), {.timeout = milliseconds(500)}).status();
  } while (given_up.message().find("worker/1") == std::string::npos);
  EXPECT_EQ(given_up.code(), Code::kDeadlineExceeded);
  // This follows the withdrawal on the same connection.
  EXPECT_THAT(job.worker(0).PutMetadata("k", {}), Succeeds());
  job.ForEach(Role::kWorker, [](Node& node) {
    EXPECT_THAT(Texts(*node.AllGather(Buffer::Copy("new"))), ElementsAre("new", "new"));
  });
}

TEST(ClusterTest, ABarrierDoesNotWaitForAWorkerThatHasFinished) {
  TcpJob job({.workers = 2});
  job.Start().ForEach({}, [](Node& node) {
    if (node.id() == Worker(0)) {
      EXPECT_THAT(node.Barrier(), Succeeds());
    }
    EXPECT_THAT(node.Finish(), Succeeds());
  });
}

TEST(ClusterTest, AMissingValueIsNotAnEmptyOne) {
  TcpJob job;
  Node& node = job.Start().worker();
  EXPECT_THAT(node.GetMetadata("k"), FailsWith(Code::kNotFound, "\"k\""));
  EXPECT_THAT(node.PutMetadata("k", {}), Succeeds());
  EXPECT_EQ(job[Server(0)].GetMetadata("k")->size(), 0);
  EXPECT_THAT(node.DeleteMetadata("k"), Succeeds());
  EXPECT_THAT(node.DeleteMetadata("k"), FailsWith(Code::kNotFound, "\"k\""));
  EXPECT_THAT(node.PutMetadata("k", Buffer::Allocate(2 << 20)),
              FailsWith(Code::kInvalidArgument, "at most"));
}

TEST(ClusterTest, Routes) {
  TcpJob job({.workers = 3, .servers = 0, .on_worker_loss = WorkerLoss::kDrop});
  job.prepare = [](Node& node) {
    node.Handle("who", [&node](const Request& request) {
      request.Reply(Buffer::Copy(node.id().ToString()));
    });
  };
  Node& node = job.Start().worker(0);
  EXPECT_THAT(node.LookupRoute("a", milliseconds(1)),
              FailsWith(Code::kDeadlineExceeded, "route \"a\""));
  const RequestId early = node.SendMessageAsync(ActorId{"a"}, "who", {});
  EXPECT_THAT(job.worker(1).RegisterRoute("a"), Succeeds());
  EXPECT_EQ(node.Wait(early)->at(0).text(), "worker/1");

  const uint64_t sent = node.counters().requests_sent;
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(*node.LookupRoute("a"), job.worker(1).address());
  EXPECT_LT(node.counters().requests_sent - sent, 500) << "look-ups are not cached";

  EXPECT_THAT(job.worker(1).RegisterRoute("a"), Succeeds());
  EXPECT_THAT(job.worker(2).RegisterRoute("a"), FailsWith(Code::kAlreadyExists, "worker/1"));
  EXPECT_THAT(job.worker(2).RegisterRoute("a", {}, {.replace = true}), Succeeds());
  Until([&] { return node.SendMessageSync(ActorId{"a"}, "who", {})->text() == "worker/2"; });

  job.Kill(Worker(2));
  Until([&] { return !node.LookupRoute("a", milliseconds(1)).ok(); });
  EXPECT_THAT(node.RegisterRoute("a", "elsewhere:9"), Succeeds());
  EXPECT_EQ(*job.worker(1).LookupRoute("a"), "elsewhere:9");
  EXPECT_THAT(node.DeleteRoute("a"), Succeeds());
  EXPECT_THAT(node.DeleteRoute("a"), FailsWith(Code::kNotFound, "\"a\""));
}

TEST(ClusterTest, MessagesToAnActorKeepTheirOrderWhileItsRouteIsLookedUp) {
  Mailbox<std::string> received;
  TcpJob job;
  job.Start()[Server(0)].Handle("next", [&](const Request& request) {
    received.Put(std::string(request.payload().text()));
    request.Reply();
  });
  EXPECT_THAT(job[Server(0)].RegisterRoute("a"), Succeeds());
  for (int i = 0; i < 2000; ++i)
    job.worker().SendMessageAsync(ActorId{"a"}, "next", Buffer::Copy(StrCat(i)));
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(received.Take(), StrCat(i));
}

TEST(ClusterTest, EveryNodeHearsAUserEventAndAWorkersDeath) {
  Mailbox<std::string> heard;
  TcpJob job({.workers = 2, .on_worker_loss = WorkerLoss::kDrop});
  job.prepare = [&](Node& node) {
    node.OnEvent([&](const Event& event) {
      heard.Put(StrCat(node.id(), " ", event.kind == EventKind::kNodeTimeout ? "lost" : event.name,
                       " ", event.node, event.payload.text()));
    });
  };
  const auto await = [&](const std::string& line) {
    return heard.Take([&](const std::string& item) { return item == line; });
  };
  EXPECT_THAT(job.Start().worker(1).BroadcastEvent("epoch", Buffer::Copy("!")), Succeeds());
  for (const char* node : {"scheduler", "server/0", "worker/0", "worker/1"})
    await(StrCat(node, " epoch worker/1!"));
  job.Kill(Worker(1));
  for (const char* node : {"scheduler", "server/0", "worker/0"})
    await(StrCat(node, " lost worker/1"));
  EXPECT_EQ(heard.size(), 0);
  EXPECT_EQ(job.worker(0).num_workers(), 1);
}

TEST(ClusterTest, AnyDeathEndsTheJobWithItsName) {
  for (const NodeId victim : {kScheduler, Server(1), Worker(1)}) {
    TcpJob job({.workers = 2, .servers = 2});
    job.Start().Kill(victim);
    job.ForEach({}, [&](Node& node) {
      EXPECT_THAT(node.Finish().ToString(), testing::HasSubstr(victim.ToString()));
    });
  }
}

TEST(ClusterTest, AbortReachesEveryNode) {
  TcpJob job({.workers = 2});
  job.Start().worker(1).Abort("bad input");
  job.ForEach({}, [](Node& node) {
    EXPECT_THAT(node.Finish(), FailsWith(Code::kAborted, "worker/1 ended the job: bad input"));
  });
}

TEST(ClusterTest, AnInterruptedWaitIsCancelled) {
  std::atomic<bool> interrupt = false;
  TcpJob job({.workers = 2, .interrupted = [&] { return interrupt.load(); }});
  job.Start();
  interrupt = true;
  EXPECT_THAT(job.worker(0).Barrier(), FailsWith(Code::kCancelled, ""));
}

class SecretTest : public testing::TestWithParam<bool> {
 protected:
  std::string Write(const std::string& name, const std::string& text) const {
    std::ofstream(folder_.path() + name) << text;
    return folder_.path() + name;
  }
  ScratchFolder folder_;
};

TEST_P(SecretTest, OnlyTheSameSecretGetsIn) {
  TcpJob job({.secret_file = Write("/a", "0123456789abcdef0123"), .encrypt = GetParam()});
  const auto scheduler = job.Launch(kScheduler);
  job.Launch(Server(0));
  Config own = job.ConfigOf(Worker(0));
  own.secret_file = Write("/b", "0123456789abcdef0124");
  EXPECT_THAT(job.Launch(Worker(0), own).get(), FailsWith(Code::kPermissionDenied, "secret"));
  EXPECT_THAT(Admin::Connect(own).value()->Abort("stop"),
              FailsWith(Code::kPermissionDenied, "secret"));
  own.secret_file.clear();
  own.encrypt = false;
  EXPECT_THAT(job.Launch(Worker(0), own).get(), FailsWith(Code::kPermissionDenied, "secret"));

  own = job.ConfigOf(Worker(0));
  own.secret_file = Write("/c",
                          "\xEF\xBB\xBF"
                          "0123456789abcdef0123\r\n");
  EXPECT_THAT(job.Launch(Worker(0), own).get(), Succeeds());
  const auto table = DenseTable::Open(job.worker(), "t", {.size = 600'000}).value();
  std::vector<float> values(table.size(), 2);
  EXPECT_THAT(table.PushPull(std::vector(values), values), Succeeds());
  EXPECT_THAT(values, testing::Each(2));
}
INSTANTIATE_TEST_SUITE_P(Encrypted, SecretTest, testing::Bool());

TEST(ClusterTest, OnlyLoopbackIsBoundWithoutASecret) {
  TcpJob job({.bind_host = "0.0.0.0"});
  const auto node = Node::Create(job.ConfigOf(Server(0)));
  const std::string error = (node.ok() ? (*node)->Start() : node.status()).ToString();
  EXPECT_THAT(error, testing::HasSubstr("GRADWIRE_SECRET_FILE"));
  EXPECT_THAT(error, testing::HasSubstr("GRADWIRE_INSECURE=1"));
}

}  // namespace
}  // namespace gradwire
