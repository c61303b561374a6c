#include <numeric>

#include "support/job.h"

namespace gradwire {
namespace {

using std::chrono::milliseconds;

class MessagesTest : public testing::Test {
 protected:
  void SetUp() override {
    job_.prepare = [this](Node& node) {
      node.Handle("echo", [](const Request& request) { request.Reply(request.payload()); });
      node.Handle("name", [&node](const Request& request) {
        request.Reply(
            Buffer::Copy(StrCat(node.id(), " to ", request.sender(), request.payload().text())));
      });
      node.Handle("hold", [this](const Request& request) { held_.Put(request); });
    };
    job_.Start();
  }
  Node& node() { return job_.worker(); }

  Mailbox<Request> held_;
  TcpJob job_{{.workers = 2, .servers = 2}};
};

TEST_F(MessagesTest, AnyNodeCallsAnyOther) {
  for (const NodeId from : {kScheduler, Server(1), Worker(0)}) {
    for (const NodeId to : {kScheduler, Server(0), Worker(0), Worker(1)}) {
      EXPECT_EQ(job_[from].SendMessageSync(to, "name", {})->text(), StrCat(to, " to ", from));
    }
  }
  job_.Finish();
}

TEST_F(MessagesTest, PayloadsOfEverySizeArriveWhole) {
  for (const size_t words : {0, 1, 2047, 2048, 2049, 393'216, 393'217, 5'000'001}) {
    std::vector<uint32_t> sent(words);
    std::iota(sent.begin(), sent.end(), 7);
    const Buffer payload = Buffer::Adopt(sent);
    EXPECT_TRUE(node().SendMessageSync(Server(0), "echo", payload)->text() == payload.text())
        << words;
  }
}

TEST_F(MessagesTest, RepliesComeInTheOrderOfTheTargets) {
  const auto replies = node().Wait(node().SendMessageAsync(
      {{Server(1), Buffer::Copy("!")}, {Worker(1), Buffer::Copy("?")}, {Server(0), {}}}, "name"));
  ASSERT_EQ(replies->size(), 3);
  EXPECT_EQ((*replies)[0].text(), "server/1 to worker/0!");
  EXPECT_EQ((*replies)[1].text(), "worker/1 to worker/0?");
  EXPECT_EQ((*replies)[2].text(), "server/0 to worker/0");
  EXPECT_EQ(node().Wait(node().BroadcastAsync(Role::kServer, "name", {}))->at(1).text(),
            "server/1 to worker/0");
}

TEST_F(MessagesTest, OneFailedTargetFailsTheCallAndFreesTheRest) {
  job_[Server(1)].Handle(
      "hold", [](const Request& request) { request.Fail({Code::kNotFound, "no such row"}); });
  EXPECT_THAT(node().Wait(node().BroadcastAsync(Role::kServer, "hold", {})),
              FailsWith(Code::kNotFound, "server/1: no such row"));
  // What is left is the heartbeat.
  Until([&] { return node().counters().pending_calls <= 1; });
}

TEST_F(MessagesTest, AHandlerRepliesLaterFromAnotherThreadAndOnlyOnce) {
  int callbacks = 0;
  const RequestId id = node().SendMessageAsync(Server(0), "hold", {},
                                               {.callback = [&](const auto&) { ++callbacks; }});
  const Request request = held_.Take();
  EXPECT_FALSE(node().WaitFor(id, {}));
  request.Reply(Buffer::Copy("first"));
  request.Reply(Buffer::Copy("second"));
  EXPECT_EQ(node().Wait(id)->at(0).text(), "first");
  EXPECT_EQ(callbacks, 1);
  EXPECT_EQ(node().Wait(id)->at(0).text(), "first");
}

TEST_F(MessagesTest, ALateReplyIsIgnored) {
  const RequestId id =
      node().SendMessageAsync(Server(0), "hold", {}, {.timeout = milliseconds(20)});
  const auto result = node().Wait(id);
  EXPECT_THAT(result, FailsWith(Code::kDeadlineExceeded, "server/0: no reply within 20ms"));
  EXPECT_EQ(result.status().outcome(), Outcome::kUnknown);
  held_.Take().Reply(Buffer::Copy("late"));
  EXPECT_EQ(node().SendMessageSync(Server(0), "echo", Buffer::Copy("next"))->text(), "next");
  EXPECT_FALSE(node().Wait(id).ok());
}

TEST_F(MessagesTest, CancelCompletesACall) {
  const RequestId id = node().SendMessageAsync(Server(0), "hold", {});
  node().Cancel(id);
  EXPECT_THAT(node().Wait(id), FailsWith(Code::kCancelled, "server/0"));
}

TEST_F(MessagesTest, AnUnknownIdIsAnsweredAtOnce) {
  EXPECT_THAT(node().Wait({}), FailsWith(Code::kNotFound, "did not issue"));
  EXPECT_THAT(node().Wait(job_.worker(1).SendMessageAsync(Server(0), "hold", {})),
              FailsWith(Code::kNotFound, ""));
}

TEST_F(MessagesTest, AResultThatNobodyWaitsForIsFreed) {
  Mailbox<Buffer> replies;
  node().SendMessageAsync(
      Server(0), "echo", Buffer::Copy("x"),
      {.callback = [&](const Result<Replies>& result) { replies.Put(result->at(0)); }});
  const Buffer reply = replies.Take();
  Until([&] { return reply.unique(); });
  EXPECT_EQ(reply.text(), "x");
}

TEST_F(MessagesTest, MistakesAreNamed) {
  job_[Server(0)].Handle("drop", [](const Request&) {});
  job_[Server(0)].Handle("throw", [](const Request&) { throw std::runtime_error("oops"); });
  EXPECT_THAT(node().SendMessageSync(Server(0), "nope", {}),
              FailsWith(Code::kNotFound, "server/0 has no handler"));
  EXPECT_THAT(node().SendMessageSync(Server(0), "drop", {}),
              FailsWith(Code::kInternal, "unanswered"));
  EXPECT_THAT(node().SendMessageSync(Server(0), "throw", {}), FailsWith(Code::kInternal, "oops"));
  EXPECT_THAT(node().SendMessageSync(Server(9), "echo", {}),
              FailsWith(Code::kNotFound, "no server/9"));
  EXPECT_THAT(node().SendMessageSync(Server(0), "", {}), FailsWith(Code::kInvalidArgument, "name"));
}

TEST_F(MessagesTest, ACallbackNeverRunsInsideItsCallAndCannotBlock) {
  std::mutex registering;
  Mailbox<Status> results;
  const auto callback = [&](const auto&) {
    const std::scoped_lock inner(registering);
    results.Put(node().SendMessageSync(Server(0), "echo", {}).status());
    results.Put(node().Barrier());
  };
  std::unique_lock lock(registering);
  const RequestId id = node().SendMessageAsync(Server(9), "echo", {}, {.callback = callback});
  lock.unlock();
  EXPECT_FALSE(node().Wait(id).ok());  // The callback has returned, so the locals may go.
  EXPECT_THAT(results.Take(), FailsWith(Code::kFailedPrecondition, "must not block"));
  EXPECT_THAT(results.Take(), FailsWith(Code::kFailedPrecondition, "must not block"));
}

TEST_F(MessagesTest, ManyThreadsShareANode) {
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([this, thread] {
      for (int round = 0; round < 50; ++round) {
        std::vector<RequestId> ids(1 + thread * 8);
        const auto text = [&](size_t i) { return StrCat(thread, " ", round, " ", i); };
        for (size_t i = 0; i < ids.size(); ++i) {
          ids[i] = node().SendMessageAsync(Server(round % 2), "echo", Buffer::Copy(text(i)));
        }
        for (size_t i = 0; i < ids.size(); ++i)
          ASSERT_EQ(node().Wait(ids[i])->at(0).text(), text(i));
      }
    });
  }
}

TEST_F(MessagesTest, ADeadPeerFailsItsCallsByName) {
  const RequestId id = node().SendMessageAsync(Worker(1), "hold", {}, {.timeout = Duration::max()});
  const Request request = held_.Take();
  job_.Kill(Worker(1));
  EXPECT_THAT(node().Wait(id).status().ToString(), testing::HasSubstr("worker/1"));
  request.Reply();
}

TEST_F(MessagesTest, StopFailsPendingAndLaterCalls) {
  const RequestId id = node().SendMessageAsync(Server(0), "hold", {});
  node().Stop();
  node().Stop();
  EXPECT_THAT(node().Wait(id), FailsWith(Code::kCancelled, "stopped"));
  EXPECT_THAT(node().SendMessageSync(Server(0), "echo", {}),
              FailsWith(Code::kCancelled, "stopped"));
}

TEST_F(MessagesTest, TheNthReceiveGetsTheNthSend) {
  Node& peer = job_.worker(1);
  const RequestId first = peer.ReceiveAsync(Worker(0));
  // The small ones overtake the large one on the wire, and arrive before they are asked for.
  const std::string large(8'000'000, 'a');
  node().SendAsync(Worker(1), Buffer::Copy(large));
  node().SendAsync(Worker(1), Buffer::Copy("b"));
  EXPECT_THAT(node().Wait(node().SendAsync(Worker(1), Buffer::Copy("c"))), Succeeds());
  const RequestId second = peer.ReceiveAsync(Worker(0));
  EXPECT_EQ(peer.Wait(peer.ReceiveAsync(Worker(0)))->at(0).text(), "c");
  EXPECT_EQ(peer.Wait(second)->at(0).text(), "b");
  EXPECT_TRUE(peer.Wait(first)->at(0).text() == large);
  EXPECT_THAT(peer.Wait(peer.ReceiveAsync(Worker(0), {.timeout = milliseconds(1)})),
              FailsWith(Code::kDeadlineExceeded, "worker/0: its send number 4"));
}

TEST_F(MessagesTest, AStuckPeerStopsItsSendersInsteadOfFillingMemory) {
  std::promise<void> resume;
  job_[Server(0)].Handle("stick", [stuck = resume.get_future().share()](const Request& request) {
    stuck.wait();
    request.Reply();
  });
  const Buffer chunk = Buffer::Adopt(std::vector<char>(1 << 20));
  std::vector<RequestId> ids;
  // A callback is refused where another thread would block, which shows where that is.
  const auto send_until_refused = [&](const auto&) {
    do {
      ids.push_back(node().SendMessageAsync(Server(0), "stick", chunk));
    } while (!node().WaitFor(ids.back(), {}));
  };
  std::ignore =
      node().Wait(node().SendMessageAsync(Server(1), "echo", {}, {.callback = send_until_refused}));
  EXPECT_THAT(node().Wait(ids.back()), FailsWith(Code::kResourceExhausted, "server/0"));
  EXPECT_THAT(ids.size(), testing::AllOf(testing::Gt(64), testing::Lt(80)));
  const auto blocked =
      node().SendMessageSync(Server(0), "stick", chunk, {.timeout = milliseconds(20)});
  EXPECT_THAT(blocked, FailsWith(Code::kDeadlineExceeded, "server/0"));
  EXPECT_EQ(blocked.status().outcome(), Outcome::kNotApplied);
  ids.pop_back();
  resume.set_value();
  for (const RequestId& id : ids) EXPECT_THAT(node().Wait(id), Succeeds());
}

}  // namespace
}  // namespace gradwire
