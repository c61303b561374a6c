// One suite for every back end.
#include "net/transport.h"

#include "net/end.h"
#include "net/network.h"
#include "sim/network.h"
#include "support/job.h"

namespace gradwire::net {
namespace {

enum class BackEnd : uint8_t { kTcp, kToken, kCurve, kSharedMemory, kDirect, kInproc, kSimulated };
constexpr Audience kAudience = 7;

class TransportTest : public testing::TestWithParam<BackEnd> {
 protected:
  TransportTest() {
    if (!linked()) return;
    listener_.other = &caller_;
    caller_.other = &listener_;
    caller_.AwaitLink(connection_);
  }

  static bool linked() {
    return GetParam() == BackEnd::kSharedMemory || GetParam() == BackEnd::kDirect;
  }

  std::unique_ptr<Transport> NewTransport(std::string_view secret = "the secret of this job") {
    if (GetParam() == BackEnd::kSimulated)
      return simulated_.NewTransport("127.0.0.1", std::make_shared<bool>(true));
    if (GetParam() == BackEnd::kInproc) return shared_->NewTransport(log_).value();
    NetworkOptions options{.encrypt = GetParam() == BackEnd::kCurve,
                           .share_memory = GetParam() == BackEnd::kSharedMemory};
    if (GetParam() != BackEnd::kTcp && !secret.empty()) options.secret = Secret(secret);
    // Encryption must keep a connection on CURVE, whatever the policy says.
    const bool direct = GetParam() == BackEnd::kDirect || GetParam() == BackEnd::kCurve;
    return Network::Create(options)
        .value()
        ->NewTransport(log_, {direct ? DirectLinks::kAll : DirectLinks::kNone})
        .value();
  }

  SystemClock clock_;
  Logger log_{clock_, "test", 0, [](const LogEvent&) {}};
  std::shared_ptr<Network> shared_ = Network::Create({.in_process = true}).value();
  sim::Simulation simulation_{1};
  sim::Network simulated_{simulation_};
  ReservedPort port_;
  End listener_{NewTransport()};
  End caller_{NewTransport()};
  Address address_{
      "127.0.0.1",
      listener_.transport->Listen({"127.0.0.1", linked() ? uint16_t{0} : port_.port()}, kAudience)
          .value()};
  ConnectionId connection_ = caller_.transport->Connect(address_, kAudience).value();
};

TEST_P(TransportTest, FramesArriveInOrderAndAlignedAndRepliesReturn) {
  const std::vector<size_t> sizes = {0, 1, 33, 8191, 8192, 8193, 1 << 20};
  for (const size_t size : sizes) {
    ASSERT_TRUE(caller_.transport->Send(
        connection_, {Buffer::Copy("odd"), Buffer::Copy(std::string(size, 'x'))}));
  }
  for (const size_t size : sizes) {
    const auto [from, frames] = listener_.Next();
    ASSERT_EQ(frames.size(), 2);
    EXPECT_NE(from & kAccepted, 0);
    EXPECT_TRUE(frames[1].text() == std::string(size, 'x'));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(frames[1].data()) % 8, 0);
    ASSERT_TRUE(listener_.transport->Send(from, {frames[1]}));
    const auto [to, reply] = caller_.Next();
    EXPECT_EQ(to, connection_);
    EXPECT_EQ(reply[0].size(), size);
  }
  EXPECT_EQ(caller_.transport->IsLinked(connection_), linked());
}

TEST_P(TransportTest, SendingNeverBlocksOrDropsPastZeroMqsDefaultMark) {
  for (int i = 0; i < 5000; ++i)
    ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Copy(StrCat(i))}));
  for (int i = 0; i < 5000; ++i) ASSERT_EQ(listener_.Next().second[0].text(), StrCat(i));
}

TEST_P(TransportTest, LargeMessagesKeepTheirOrderAmongSmallOnes) {
  const auto frame = [](int i) {
    return std::string(i % 3 == 0 ? 3 << 20 : 500'001 * (i % 2), 'a' + i);
  };
  for (int i = 0; i < 12; ++i)
    ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Copy(frame(i))}));
  for (int i = 0; i < 12; ++i) ASSERT_TRUE(listener_.Next().second[0].text() == frame(i)) << i;
}

TEST_P(TransportTest, MessagesKeepTheirOrderWhileAConnectionMovesToALink) {
  const ConnectionId fresh = caller_.transport->Connect(address_, kAudience).value();
  int sent = 0;
  for (int after = 0; after < 20; after += !linked() || caller_.transport->IsLinked(fresh)) {
    ASSERT_TRUE(caller_.transport->Send(fresh, {Buffer::Copy(StrCat(sent++))}));
    caller_.transport->Wait({});
    caller_.transport->Poll(caller_);
    listener_.transport->Wait({});
    listener_.transport->Poll(listener_);
    for (const auto& [from, frames] : std::exchange(listener_.messages, {}))
      ASSERT_TRUE(listener_.transport->Send(from, frames));
  }
  for (int echoed = 0; echoed < sent;) {
    listener_.transport->Wait(Duration(1));
    listener_.transport->Poll(listener_);
    for (const auto& [from, frames] : std::exchange(listener_.messages, {}))
      ASSERT_TRUE(listener_.transport->Send(from, frames));
    caller_.transport->Wait({});
    caller_.transport->Poll(caller_);
    for (const auto& [from, frames] : std::exchange(caller_.messages, {}))
      ASSERT_EQ(frames.at(0).text(), StrCat(echoed++));
  }
}

// Far more is sent than a ring or a socket holds, so most of it is still queued.
TEST_P(TransportTest, LentMemoryIsNotReadAfterItIsReclaimed) {
  std::string lent(1 << 20, 'a');
  for (int i = 0; i < 30; ++i)
    ASSERT_TRUE(caller_.transport->Send(connection_, {Lend(std::as_bytes(std::span(lent)))}));
  caller_.transport->Reclaim(connection_, std::as_bytes(std::span(lent)));
  std::ranges::fill(lent, 'b');
  for (int i = 0; i < 30; ++i)
    ASSERT_TRUE(listener_.Next().second[0].text() == std::string(1 << 20, 'a')) << i;
}

TEST_P(TransportTest, AProbeTellsAListenerFromARefusal) {
  EXPECT_EQ(caller_.Probe(address_), Reach::kListening);
  listener_.transport.reset();
  EXPECT_EQ(caller_.Probe(address_), Reach::kRefused);
}

TEST_P(TransportTest, SendingToACallerThatHasGoneFails) {
  ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Copy("hello")}));
  const ConnectionId from = listener_.Next().first;
  caller_.transport->Close(connection_);
  EXPECT_FALSE(caller_.transport->Send(connection_, {Buffer()}));
  if (GetParam() != BackEnd::kInproc)
    listener_.PollUntil([this] { return !listener_.closed.ok(); });
  Until([&] {
    listener_.transport->Poll(listener_);
    return !listener_.transport->Send(from, {Buffer()});
  });
}

INSTANTIATE_TEST_SUITE_P(BackEnds, TransportTest,
                         testing::Values(BackEnd::kTcp, BackEnd::kToken, BackEnd::kCurve,
                                         BackEnd::kSharedMemory, BackEnd::kDirect, BackEnd::kInproc,
                                         BackEnd::kSimulated));

using TcpTransportTest = TransportTest;

TEST_P(TcpTransportTest, AReplyIsReadBeforeTheCloseThatFollowsIt) {
  ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Copy("hello")}));
  ASSERT_TRUE(listener_.transport->Send(listener_.Next().first, {Buffer::Copy("goodbye")}));
  listener_.transport.reset();
  caller_.PollUntil([this] { return !caller_.closed.ok(); });
  EXPECT_EQ(caller_.messages.size(), 1);
}

TEST_P(TcpTransportTest, AnOversizedFrameEndsOnlyItsConnection) {
  ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Adopt(std::vector<char>(5 << 20))}));
  caller_.PollUntil([this] { return !caller_.closed.ok(); });
  ASSERT_TRUE(caller_.transport->Send(caller_.transport->Connect(address_, kAudience).value(),
                                      {Buffer::Copy("next")}));
  EXPECT_EQ(listener_.Next().second[0].text(), "next");
}

TEST_P(TcpTransportTest, AMemberThatGoesDuringTheHandshakeHasRefusedNothing) {
  const ReservedPort dying;
  ASSERT_EQ(::listen(dying.socket(), 1), 0);
  ASSERT_THAT(caller_.transport->Connect({"127.0.0.1", dying.port()}, kAudience), Succeeds());
  ASSERT_TRUE(Descriptor(::accept4(dying.socket(), nullptr, nullptr, SOCK_CLOEXEC)).valid());
  caller_.PollUntil([this] { return !caller_.closed.ok(); });
  EXPECT_THAT(caller_.closed, FailsWith(Code::kUnavailable, "closed"));
}

TEST_P(TcpTransportTest, WakeEndsAWait) {
  const std::jthread waker([this] { listener_.transport->Wake(); });
  listener_.transport->Poll(listener_);
  listener_.transport->Wait(std::chrono::hours(1));
  EXPECT_TRUE(listener_.messages.empty());
}

INSTANTIATE_TEST_SUITE_P(BackEnds, TcpTransportTest,
                         testing::Values(BackEnd::kTcp, BackEnd::kCurve, BackEnd::kSharedMemory,
                                         BackEnd::kDirect));

using LockedTransportTest = TransportTest;

TEST_P(LockedTransportTest, ACallerWithoutTheSecretDeliversNothing) {
  const auto try_with = [this](std::string_view secret, Audience audience) {
    End stranger(NewTransport(secret));
    EXPECT_TRUE(stranger.transport->Send(stranger.transport->Connect(address_, audience).value(),
                                         {Buffer::Copy("stranger")}));
    stranger.PollUntil([&] { return !stranger.closed.ok(); });
  };
  try_with("the secret of another job", kAudience);
  try_with("", kAudience);
  if (GetParam() != BackEnd::kCurve) try_with("the secret of this job", kAudience + 1);
  ASSERT_TRUE(caller_.transport->Send(connection_, {Buffer::Copy("member")}));
  EXPECT_EQ(listener_.Next().second[0].text(), "member");
}

INSTANTIATE_TEST_SUITE_P(BackEnds, LockedTransportTest,
                         testing::Values(BackEnd::kToken, BackEnd::kCurve, BackEnd::kSharedMemory,
                                         BackEnd::kDirect));

}  // namespace
}  // namespace gradwire::net
