// What is particular to direct links. transport_test.cc has what they share with other back ends.
#include <poll.h>

#include "net/end.h"
#include "net/negotiator.h"
#include "net/network.h"
#include "support/job.h"

namespace gradwire::net {
namespace {

class DirectLinkTest : public testing::Test {
 protected:
  void Meet(LinkPolicy listens, DirectLinks calls, uint16_t port = 0) {
    listener_.emplace(NewTransport(listens));
    caller_.emplace(NewTransport({calls}));
    listener_->other = &*caller_;
    caller_->other = &*listener_;
    address_.port = listener_->transport->Listen({address_.host, port}, 7).value();
    connection_ = caller_->transport->Connect(address_, 7).value();
  }
  void Exchange(int times) {
    for (int i = 0; i < times; ++i) {
      ASSERT_TRUE(caller_->transport->Send(connection_, {Buffer::Copy("there")}));
      ASSERT_TRUE(listener_->transport->Send(listener_->Next().first, {Buffer::Copy("back")}));
      ASSERT_EQ(caller_->Next().second.at(0).text(), "back");
    }
  }
  std::unique_ptr<Transport> NewTransport(LinkPolicy policy) {
    return Network::Create({.share_memory = false}).value()->NewTransport(log_, policy).value();
  }

  SystemClock clock_;
  Mailbox<LogEvent> events_;
  Logger log_{clock_, "test", 0, [this](const LogEvent& event) { events_.Put(event); }};
  std::optional<End> listener_;
  std::optional<End> caller_;
  Address address_{"127.0.0.1"};
  ConnectionId connection_ = 0;
};

TEST_F(DirectLinkTest, BothEndsMustWantOneForThatTraffic) {
  using enum DirectLinks;
  for (const bool tables : {false, true}) {
    for (const DirectLinks listens : {kNone, kTables, kAll}) {
      for (const DirectLinks calls : {kNone, kTables, kAll}) {
        Meet({listens, tables}, calls);
        if (std::min(listens, calls) >= (tables ? kTables : kAll)) {
          caller_->AwaitLink(connection_);
        } else {
          Exchange(10);
          EXPECT_FALSE(caller_->transport->IsLinked(connection_));
        }
      }
    }
  }
  EXPECT_EQ(events_.size(), 0);
}

TEST_F(DirectLinkTest, APortThatIsTakenLeavesTrafficOnZeroMqWithOneLine) {
  std::optional<ReservedPort> own;
  const auto poller = Poller::Create().value();
  std::optional<Doorkeeper> squatter;
  do {
    own.emplace();
    squatter.emplace(*poller, 1);
  } while (
      !squatter->Issue(FromDigits(address_)->WithPort(own->port() + kDirectPortOffset), 1).ok());
  Meet({DirectLinks::kAll}, DirectLinks::kAll, own->port());
  for (int connections = 0; connections < 3; ++connections) {
    Exchange(10);
    EXPECT_FALSE(caller_->transport->IsLinked(connection_));
    connection_ = caller_->transport->Connect(address_, 7).value();
  }
  EXPECT_THAT(events_.Take().ToString(),
              testing::HasSubstr(StrCat("cannot listen on port ", squatter->port())));
  EXPECT_EQ(events_.size(), 0);
}

// It has large frames read into `place`.
struct Placer final : Receiver {
  void OnMessage(ConnectionId /*connection*/, const Frames& frames) override {
    in_place = frames.at(1).text().data() == place.data();
    text = frames.at(1).text();
  }
  std::span<std::byte> Place(ConnectionId /*connection*/, const Frames& earlier,
                             size_t /*bytes*/) override {
    head = earlier.at(0).text();
    return std::as_writable_bytes(std::span(place));
  }
  void OnClosed(ConnectionId /*connection*/, const Status& /*cause*/) override {}

  std::string place = std::string(limits::kFrameBytes, '-');
  std::string head;
  std::string text;
  bool in_place = false;
};

TEST_F(DirectLinkTest, AFrameIsReadIntoItsPlaceUnlessThatIsReclaimed) {
  Meet({DirectLinks::kAll}, DirectLinks::kAll);
  const ConnectionId accepted = caller_->AwaitLink(connection_);
  const std::string sent(limits::kFrameBytes, 'x');
  int reclaimed = 0;
  for (const bool reclaims : {true, false}) {
    Placer placer;
    ASSERT_TRUE(listener_->transport->Send(accepted, {Buffer::Copy("head"), Buffer::Copy(sent)}));
    bool waits = reclaims;
    while (placer.text.empty()) {
      caller_->transport->Wait({});
      caller_->transport->Poll(placer);
      // A new socket holds only a part of so large a frame.
      if (placer.text.empty() && !placer.head.empty() && std::exchange(waits, false)) {
        caller_->transport->Reclaim(connection_, std::as_bytes(std::span(placer.place)));
        std::ranges::fill(placer.place, '!');
        ++reclaimed;
      }
      listener_->transport->Wait({});
      listener_->transport->Poll(*listener_);
    }
    EXPECT_EQ(placer.head, "head");
    EXPECT_TRUE(placer.text == sent);
    EXPECT_EQ(placer.in_place, !reclaims);
    EXPECT_TRUE(placer.place == std::string(sent.size(), reclaims ? '!' : 'x'));
  }
  EXPECT_EQ(reclaimed, 1);
}

TEST_F(DirectLinkTest, ASenderGetsItsBufferBackOnceItIsWritten) {
  Meet({DirectLinks::kAll}, DirectLinks::kAll);
  caller_->AwaitLink(connection_);
  const Buffer large = Buffer::Adopt(std::vector<char>(limits::kFrameBytes));
  for (int i = 0; i < 8; ++i) ASSERT_TRUE(caller_->transport->Send(connection_, {large}));
  EXPECT_FALSE(large.unique());
  for (int i = 0; i < 8; ++i) listener_->Next();
  EXPECT_TRUE(large.unique());
}

class DoorkeeperTest : public testing::Test {
 protected:
  Descriptor Visit(std::string_view bytes) const {
    const SocketAddress door = loopback_.WithPort(doorkeeper_.port());
    Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::connect(socket.get(), door.get(), door.size) != 0) return Descriptor();
    EXPECT_EQ(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
    return socket;
  }
  // Returns what the doorkeeper says to a visitor, which is nothing if it hangs up.
  std::string AnswerTo(const Descriptor& visitor) {
    for (pollfd state{visitor.get(), POLLIN}; ::poll(&state, 1, 1) == 0;) {
      doorkeeper_.Advance([this](ConnectionId connection, Descriptor socket) {
        admitted_.emplace(connection, std::move(socket));
      });
    }
    std::string answer(kTicketBytes, 0);
    answer.resize(std::max<ssize_t>(::recv(visitor.get(), answer.data(), answer.size(), 0), 0));
    return answer;
  }

  const std::shared_ptr<Poller> poller_ = Poller::Create().value();
  const SocketAddress loopback_ = FromDigits({"127.0.0.1", 0}).value();
  Doorkeeper doorkeeper_{*poller_, 1};
  std::map<ConnectionId, Descriptor> admitted_;
};

TEST_F(DoorkeeperTest, ATicketWorksOnceAndOnlyForItsConnection) {
  const std::string first = doorkeeper_.Issue(loopback_, 1).value();
  const std::string second = doorkeeper_.Issue(loopback_, 2).value();
  const std::string revoked = doorkeeper_.Issue(loopback_, 3).value();
  doorkeeper_.Revoke(3);
  EXPECT_EQ(AnswerTo(Visit(std::string(16, 'x'))), "");
  EXPECT_EQ(AnswerTo(Visit(first.substr(16))), "");
  EXPECT_EQ(AnswerTo(Visit(revoked.substr(0, 16))), "");
  EXPECT_EQ(AnswerTo(Visit(second.substr(0, 16))), second.substr(16));
  EXPECT_EQ(AnswerTo(Visit(second.substr(0, 16))), "");
  EXPECT_THAT(admitted_, testing::ElementsAre(testing::Key(2)));
}

TEST_F(DoorkeeperTest, SilentStrangersKeepNobodyOut) {
  const std::string ticket = doorkeeper_.Issue(loopback_, 1).value();
  std::vector<Descriptor> strangers(100);
  for (Descriptor& stranger : strangers) stranger = Visit(ticket.substr(0, 5));
  EXPECT_EQ(AnswerTo(strangers.front()), "");
  EXPECT_EQ(AnswerTo(Visit(ticket.substr(0, 16))), ticket.substr(16));
  EXPECT_EQ(AnswerTo(strangers.back()), "");
  EXPECT_EQ(admitted_.size(), 1);
}

TEST_F(DoorkeeperTest, ACallerDoesNotTakeAnotherProgramForTheListener) {
  const ReservedPort other;
  ASSERT_EQ(::listen(other.socket(), 1), 0);
  Dialer dialer(loopback_.WithPort(other.port()), RandomBytes(kTicketBytes), *poller_, 2);
  const Descriptor accepted(::accept4(other.socket(), nullptr, nullptr, SOCK_CLOEXEC));
  ASSERT_EQ(::send(accepted.get(), "HTTP/1.1 400 Bad Request", 24, MSG_NOSIGNAL), 24);
  Result<Descriptor> dialled = dialer.Advance();
  while (dialled.ok() && !dialled->valid()) dialled = dialer.Advance();
  EXPECT_THAT(dialled, FailsWith(Code::kUnavailable, "another program"));
}

}  // namespace
}  // namespace gradwire::net
