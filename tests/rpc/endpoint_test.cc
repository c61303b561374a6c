#include "rpc/endpoint.h"

#include "rpc/scoped_call.h"
#include "sim/network.h"
#include "support/job.h"

namespace gradwire::rpc {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

class Host final : public sim::Process {
 public:
  Host(sim::Simulation& simulation, sim::Network& network, const std::string& name)
      : Process(simulation, name, name, {}),
        endpoint(AddLoop(network.NewTransport(name, alive()))) {
    EXPECT_THAT(endpoint.loop().transport().Listen({name, 1}, 0), Succeeds());
    endpoint.Handle(
        Method::Message,
        [this](const Origin& origin, Message request) {
          requests.emplace_back(origin, request.payload);
          if (request.head != "hold") endpoint.Reply(origin, std::move(request));
        },
        /*hold=*/true);
  }
  Peer peer() const { return {host(), {host(), 1}, incarnation()}; }

  Endpoint& endpoint;
  std::vector<std::pair<Origin, Buffer>> requests;
};

class EndpointTest : public testing::Test {
 protected:
  void Call(const Buffer& payload, Duration timeout = seconds(30), const char* head = "") {
    calls_.emplace_back(
        caller_.endpoint, peer_, Message{Method::Message, head, payload}, timeout,
        [this](const Result<Message>& reply) {
          results_.push_back(reply.ok() ? Result<Buffer>(reply->payload) : reply.status());
        });
  }
  void Run(Duration time) {
    simulation_.RunUntil([] { return false; }, time);
  }

  sim::Simulation simulation_{1};
  sim::Network network_{simulation_};
  Host caller_{simulation_, network_, "caller"};
  std::optional<Host> callee_{std::in_place, simulation_, network_, "callee"};
  const Peer peer_ = callee_->peer();
  const Buffer chunk_ = Buffer::Adopt(std::vector<char>(1 << 20));
  std::vector<Result<Buffer>> results_;
  std::vector<ScopedCall> calls_;
};

TEST_F(EndpointTest, DuplicatedMessagesAreHandledOnce) {
  network_.faults.duplication = 1;
  for (int i = 0; i < 100; ++i) Call({});
  Run(seconds(1));
  EXPECT_EQ(callee_->requests.size(), 100);
  EXPECT_THAT(results_, testing::AllOf(testing::SizeIs(100), testing::Each(Succeeds())));
  EXPECT_EQ(caller_.counters().pending_calls, 0);
}

TEST_F(EndpointTest, ASuspensionDoesNotUseUpADeadline) {
  Call({}, seconds(30), "hold");
  Run(seconds(10));
  caller_.Pause(seconds(1000));
  callee_->Pause(seconds(1000));
  Run(seconds(1018));
  EXPECT_THAT(results_, testing::IsEmpty());
  Run(seconds(3));
  EXPECT_THAT(results_, testing::ElementsAre(FailsWith(Code::kDeadlineExceeded, "no reply")));
}

TEST_F(EndpointTest, SmallRequestsThatAreQueuedTogetherShareAMessage) {
  for (int i = 0; i < 641; ++i) Call({});
  Run(seconds(1));
  EXPECT_LT(caller_.counters().bytes_sent, 641 * (sizeof(fb::Entry) + 16));
}

TEST_F(EndpointTest, FailedCallsKeepTheirCauseWhenThePeerGoesNext) {
  Call({}, seconds(30), "hold");
  Run(seconds(1));
  caller_.endpoint.FailCalls({Code::kCancelled, "stopped"});
  Call({});
  callee_.reset();
  Run(seconds(1));
  EXPECT_THAT(results_, testing::AllOf(testing::SizeIs(2),
                                       testing::Each(FailsWith(Code::kCancelled, "stopped"))));
}

TEST_F(EndpointTest, ASmallRequestOvertakesALargeOne) {
  Call(Buffer::Adopt(std::vector<char>(30 << 20)));
  Call(Buffer::Copy("small"));
  Run(seconds(1));
  ASSERT_EQ(results_.size(), 2);
  EXPECT_EQ(results_[0]->text(), "small");
  EXPECT_EQ(results_[1]->size(), 30 << 20);
}

TEST_F(EndpointTest, ALostMessageFailsTheCallsAndTheNextGetsANewConnection) {
  network_.Cut("caller", "callee", milliseconds(1));
  Call({});
  Run(seconds(10));
  Call({});
  Run(seconds(1));
  ASSERT_EQ(results_.size(), 2);
  EXPECT_THAT(results_[0], FailsWith(Code::kUnavailable, "callee: the connection"));
  EXPECT_THAT(results_[1], Succeeds());
}

TEST_F(EndpointTest, AMessageForAnEarlierIncarnationIsNotHandled) {
  callee_.emplace(simulation_, network_, "callee");
  Call({});
  Run(seconds(1));
  EXPECT_THAT(results_, testing::ElementsAre(FailsWith(Code::kUnavailable, "another process")));
  EXPECT_TRUE(callee_->requests.empty());
}

TEST_F(EndpointTest, AStoppedPeerGetsOneWindowHoweverManyCallsTimeOut) {
  callee_->Pause(std::chrono::hours(1));
  for (int i = 0; i < 100; ++i) {
    Call(chunk_, milliseconds(100 - i));
    if (i % 10 == 9) Run(seconds(1));
  }
  EXPECT_THAT(results_,
              testing::AllOf(testing::SizeIs(100),
                             testing::Each(FailsWith(Code::kDeadlineExceeded, "callee"))));
  EXPECT_EQ(results_.back().status().outcome(), Outcome::kNotApplied);
  EXPECT_LE(caller_.counters().bytes_sent, Window::kLeastBytes + 2 * chunk_.size());
  EXPECT_EQ(caller_.endpoint.QueuedBytes(peer_), 0);
}

TEST_F(EndpointTest, AnAbandonedCallIsNotCompletedAndNotSent) {
  for (int i = 0; i < 10; ++i) Call(chunk_);
  calls_.pop_back();
  Run(seconds(1));
  EXPECT_EQ(results_.size(), 9);
  EXPECT_EQ(callee_->requests.size(), 9);
  EXPECT_EQ(caller_.counters().pending_calls, 0);
}

// The requests are in flight, in the next message and in the queue.
TEST_F(EndpointTest, LentMemoryIsNotReadAfterItIsReclaimed) {
  struct Ignored final : rpc::Call {
    void OnDone(Result<Message>&& /*reply*/) override {}
  };
  std::array<Ignored, 8> calls;
  std::vector<std::string> payloads;
  for (const size_t size : {9000, 9000, 1 << 20, 1 << 20, 1 << 20, 1 << 20, 1 << 20, 9000})
    payloads.emplace_back(size, 'a');
  for (size_t i = 0; i < calls.size(); ++i) {
    caller_.endpoint.Start(calls[i], peer_,
                           {.payload = Lend(std::as_bytes(std::span(payloads[i])))},
                           {simulation_.Now(), kNever});
    calls[i].Reclaim();
    std::ranges::fill(payloads[i], 'b');
  }
  Run(seconds(1));
  ASSERT_EQ(callee_->requests.size(), calls.size());
  for (const auto& [origin, payload] : callee_->requests)
    EXPECT_EQ(payload.text().find('b'), std::string_view::npos);
}

TEST_F(EndpointTest, UnansweredRequestsHoldTheirSenderBack) {
  for (int i = 0; i < 400; ++i) Call(chunk_, Duration::max(), "hold");
  Run(seconds(1));
  const size_t held = callee_->requests.size();
  EXPECT_THAT(held, testing::AllOf(testing::Ge(256), testing::Le(256 + 9)));
  for (size_t i = 0; i < held; ++i) callee_->endpoint.Reply(callee_->requests[i].first, Message());
  Run(seconds(1));
  EXPECT_EQ(callee_->requests.size(), 400);
}

TEST_F(EndpointTest, GarbageIsCountedAndDoesNoHarm) {
  const auto stranger = network_.NewTransport("stranger", std::make_shared<bool>(true));
  const net::ConnectionId connection = stranger->Connect(peer_.address, 0).value();
  for (int i = 0; i < 50; ++i) stranger->Send(connection, {Buffer::Copy(std::string(i, 'x'))});
  Call({});
  Run(seconds(1));
  EXPECT_EQ(callee_->counters().dropped_messages, 50);
  EXPECT_THAT(results_, testing::ElementsAre(Succeeds()));
}

}  // namespace
}  // namespace gradwire::rpc
