// A node is told of a worker of high rank only when it needs to be.
#include "support/job.h"

namespace gradwire {
namespace {

class LargeJobTest : public testing::Test {
 protected:
  // Workers 0, 100 and 200.
  LargeJobTest() {
    job_.config.recovery_path = folder_.path();
    job_.prepare = [this](Node& node) {
      node.Handle("note", [this, &node](const Request& request) {
        notes_.Put(StrCat(node.id(), " ", request.payload().text()));
        request.Reply(Buffer::Copy(node.id().ToString()));
      });
      node.Handle("hosts", [&node](const Request& request) {
        request.Reply(Buffer::Copy(node.Hosts(Role::kWorker).at(200)));
      });
    };
    job_.Start();
    for (const int rank : {100, 200}) EXPECT_THAT(job_.Launch(Worker(rank)).get(), Succeeds());
    job_.ForEach({}, [](Node& node) { Until([&] { return node.num_workers() == 3; }); });
  }
  // A node that is stopped after its scheduler would wait for an answer to its goodbye.
  ~LargeJobTest() override {
    for (const NodeId id : {Worker(200), Worker(100), Worker(0), Server(0)}) job_.Kill(id);
  }

  ScratchFolder folder_;
  Mailbox<std::string> notes_;
  TcpJob job_{{.on_worker_loss = WorkerLoss::kDrop}};
};

TEST_F(LargeJobTest, EveryRoleReachesAWorkerInTheOrderSent) {
  for (const NodeId sender : {kScheduler, Server(0), Worker(100)}) {
    job_[sender].SendMessageAsync(
        {{Worker(200), Buffer::Copy("0")}, {Worker(0), Buffer::Copy("a")}}, "note");
    job_[sender].SendMessageAsync(Worker(0), "note", Buffer::Copy("b"));
    for (int i = 1; i < 300; ++i)
      job_[sender].SendMessageAsync(Worker(200), "note", Buffer::Copy(StrCat(i)));
    const auto next_at = [this](const char* node) {
      return notes_.Take([node](const std::string& note) { return note.starts_with(node); });
    };
    for (int i = 0; i < 300; ++i) ASSERT_EQ(next_at("worker/200"), StrCat("worker/200 ", i));
    EXPECT_EQ(next_at("worker/0"), "worker/0 a");
    EXPECT_EQ(next_at("worker/0"), "worker/0 b");
  }
  for (const int rank : {150, 201}) {
    EXPECT_THAT(job_.worker().SendMessageSync(Worker(rank), "note", {}),
                FailsWith(Code::kNotFound, StrCat("no worker/", rank)));
  }
}

TEST_F(LargeJobTest, BroadcastsHostsAndChannelsHaveEveryWorker) {
  const auto replies = job_.worker().Wait(job_.worker().BroadcastAsync(Role::kWorker, "note", {}));
  ASSERT_THAT(replies, Succeeds());
  ASSERT_EQ(replies->size(), 3);
  EXPECT_EQ(replies->back().text(), "worker/200");
  EXPECT_EQ(job_.worker().SendMessageSync(Server(0), "hosts", {}).value().text(),
            job_[kScheduler].Hosts(Role::kWorker).at(0));
  EXPECT_EQ(ChannelCache::Create(job_.worker(100)).value()->ListWorkersInJob("worker").size(), 3);
}

TEST_F(LargeJobTest, AnActorIsReachedAtItsOwnerOrAtAnotherNode) {
  EXPECT_THAT(job_.worker(100).RegisterRoute("own"), Succeeds());
  EXPECT_THAT(job_.worker(100).RegisterRoute("other", job_.worker(200).address()), Succeeds());
  EXPECT_EQ(job_.worker().SendMessageSync(ActorId{"own"}, "note", {}).value().text(), "worker/100");
  EXPECT_EQ(job_.worker().SendMessageSync(ActorId{"other"}, "note", {}).value().text(),
            "worker/200");
}

TEST_F(LargeJobTest, AWorkersDeathFailsAReceiveFromIt) {
  Node& node = job_.worker(100);
  const RequestId first = node.ReceiveAsync(Worker(200));
  const RequestId second = node.ReceiveAsync(Worker(200));
  job_.worker(200).SendAsync(Worker(100), Buffer::Copy("one"));
  EXPECT_EQ(node.Wait(first).value().at(0).text(), "one");
  job_.Kill(Worker(200));
  EXPECT_THAT(node.Wait(second), FailsWith(Code::kUnavailable, "worker/200"));
  EXPECT_THAT(job_.worker().SendMessageSync(Worker(200), "note", {}),
              FailsWith(Code::kUnavailable, "worker/200"));
}

TEST_F(LargeJobTest, OnlyAFirstCallWaitsForTheSchedulerAndOneThatFailsGivesUpItsPlace) {
  Node& node = job_.worker();
  EXPECT_THAT(node.SendMessageSync(Worker(100), "note", {}), Succeeds());
  job_.Kill(kScheduler);
  const CallOptions hasty{.timeout = std::chrono::milliseconds(1)};
  EXPECT_THAT(node.Wait(node.SendAsync(Worker(200), Buffer::Copy("lost"), hasty)),
              FailsWith(Code::kDeadlineExceeded, "worker/200: the scheduler gave no address"));
  node.Cancel(node.ReceiveAsync(Worker(200)));
  const RequestId sent = node.SendAsync(Worker(200), Buffer::Copy("second"));
  const RequestId received = node.ReceiveAsync(Worker(200));
  EXPECT_THAT(node.SendMessageSync(Worker(100), "note", {}), Succeeds());

  job_.Launch(kScheduler);
  EXPECT_THAT(node.Wait(sent), Succeeds());
  Node& other = job_.worker(200);
  EXPECT_THAT(other.Wait(other.ReceiveAsync(Worker(0), hasty)),
              FailsWith(Code::kDeadlineExceeded, ""));
  EXPECT_EQ(other.Wait(other.ReceiveAsync(Worker(0))).value().at(0).text(), "second");
  for (const char* text : {"first", "second"}) other.SendAsync(Worker(0), Buffer::Copy(text));
  EXPECT_EQ(node.Wait(received).value().at(0).text(), "second");
}

TEST_F(LargeJobTest, TheEndOfTheNodeFailsACallThatWaitsForAnAddress) {
  job_.Kill(kScheduler);
  const RequestId call = job_.worker().SendMessageAsync(Worker(200), "note", {});
  job_.worker().Stop();
  EXPECT_THAT(job_.worker().Wait(call), FailsWith(Code::kCancelled, "stopped"));
  job_.Launch(kScheduler);
}

}  // namespace
}  // namespace gradwire
