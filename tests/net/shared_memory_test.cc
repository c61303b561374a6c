// What is particular to shared memory. transport_test.cc has what it shares with other back ends.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>

#include "net/end.h"
#include "net/network.h"
#include "net/shm/shared_link.h"
#include "support/job.h"

namespace gradwire::net {
namespace {

TEST(RingTest, RandomMessagesArriveWholeAndInOrder) {
  const auto ring = std::make_unique<Ring>();
  RingWriter writer(*ring);
  RingReader reader(*ring);
  std::mt19937 random(1);
  std::deque<std::string> sent;
  for (int i = 0; i < 400; ++i) {
    const std::string text(random() % (size_t{1} << (random() % 23)), static_cast<char>(i));
    const Frames frames = {Buffer::Copy(StrCat(i)), Buffer::Copy(text)};
    while (!writer.HasRoom(RingWriter::SizeOf(frames)) ||
           (reader.readable() && random() % 3 == 0)) {
      Frames read;
      ASSERT_TRUE(reader.readable() && reader.Peek(read));
      ASSERT_TRUE(StrCat(read.at(0).text(), read.at(1).text()) == sent.front());
      reader.Pop();
      sent.pop_front();
    }
    writer.Write(frames);
    sent.push_back(StrCat(i, text));
  }
}

TEST(RingTest, SizesThatPointOutsideWhatWasWrittenAreRefused) {
  const auto ring = std::make_unique<Ring>();
  RingWriter(*ring).Write({Buffer::Copy("text")});
  auto* words = reinterpret_cast<uint64_t*>(ring->bytes);
  for (const size_t word : {0, 1}) {
    for (const uint64_t lie : {uint64_t{65}, uint64_t{1} << 23, ~uint64_t{0}}) {
      const uint64_t truth = std::exchange(words[word], lie);
      Frames frames;
      EXPECT_FALSE(RingReader(*ring).Peek(frames)) << word << " " << lie;
      words[word] = truth;
    }
  }
}

size_t MappedRings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.ends_with("rings (deleted)");
  return count;
}

int WaitForChild(pid_t child) {
  int status = 0;
  ::waitpid(child, &status, 0);
  return status;
}

TEST(SharedLinkTest, APeerKilledInMidWriteLeavesOnlyWholeMessages) {
  const auto invitation = SharedLink::Invite().value();
  const pid_t child = ::fork();
  if (child == 0) {
    const auto link = SharedLink::Accept(invitation.socket, invitation.token).value();
    link->Send({Buffer::Copy("whole")});
    // Its second half cannot be read, so the copy into the ring dies there.
    auto* torn =
        static_cast<char*>(::mmap(nullptr, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ::mprotect(torn + (1 << 19), 1 << 19, PROT_NONE);
    std::signal(SIGSEGV, [](int) { std::raise(SIGKILL); });
    link->Send({Buffer(nullptr, torn, 1 << 20)});
    ::_exit(0);
  }
  ASSERT_EQ(WTERMSIG(WaitForChild(child)), SIGKILL);
  auto link = SharedLink::Join(invitation).value();
  End receiver(nullptr);
  ASSERT_EQ(link->Poll(1, receiver), Link::Progress::kDelivered);
  EXPECT_EQ(receiver.messages.at(0).second.at(0).text(), "whole");
  EXPECT_EQ(link->Poll(1, receiver), Link::Progress::kIdle);
  link->OnEvent(EPOLLIN);
  EXPECT_EQ(link->Poll(1, receiver), Link::Progress::kEnded);
  EXPECT_EQ(MappedRings(), 1);
  link.reset();
  EXPECT_EQ(MappedRings(), 0);
}

TEST(SharedLinkTest, MemoryThatComesWithAnotherTokenIsNotTaken) {
  const auto invitation = SharedLink::Invite().value();
  const auto stranger = SharedLink::Accept(invitation.socket, invitation.token + 1).value();
  const auto listener = SharedLink::Accept(invitation.socket, invitation.token).value();
  SharedLink::Join(invitation).value()->Send({Buffer()});
  EXPECT_FALSE(stranger->HasWork());
  EXPECT_TRUE(listener->HasWork());
}

TEST(SharedLinkTest, AnotherUserGetsNoLink) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const auto invitation = SharedLink::Invite().value();
  const pid_t child = ::fork();
  if (child == 0) {
    const bool refused = ::setuid(65534) == 0 &&
                         SharedLink::Accept(invitation.socket, invitation.token).status().code() ==
                             Code::kPermissionDenied;
    ::_exit(refused ? 0 : 1);
  }
  EXPECT_EQ(WaitForChild(child), 0);
  EXPECT_FALSE(SharedLink::Join(invitation).ok());
}

class SharingEnds {
 public:
  SharingEnds(bool listener_shares, bool caller_shares)
      : listener(NewTransport(listener_shares)), caller(NewTransport(caller_shares)) {}

 private:
  std::unique_ptr<Transport> NewTransport(bool shares) {
    return Network::Create({.share_memory = shares}).value()->NewTransport(log_).value();
  }

  SystemClock clock_;
  Logger log_{clock_, "test", 0, [](const LogEvent&) {}};

 public:
  End listener;
  End caller;
  ConnectionId connection =
      caller.transport
          ->Connect({"127.0.0.1", listener.transport->Listen({"127.0.0.1", 0}, 7).value()}, 7)
          .value();
};

// Each end has a thread, and sleeps unless the other wakes it: for messages, and for room.
TEST(SharedMemoryTest, MemoryIsSharedOnlyIfBothEndsWantIt) {
  for (const auto& [listens, calls] : {std::pair(true, true), {true, false}, {false, true}}) {
    SharingEnds ends(listens, calls);
    const std::jthread listener([&] {
      for (int i = 0; i < 20; ++i) {
        const auto [from, frames] = ends.listener.Next();
        EXPECT_TRUE(ends.listener.transport->Send(from, frames));
      }
      ends.listener.PollUntil([&] { return !ends.listener.closed.ok(); });
    });
    if (listens && calls)
      ends.caller.PollUntil([&] { return ends.caller.transport->IsLinked(ends.connection); });
    const Buffer large = Buffer::Adopt(std::vector<char>(1 << 20));
    for (int i = 0; i < 20; ++i)
      ends.caller.transport->Send(ends.connection, {Buffer::Copy(StrCat(i)), large});
    for (int i = 0; i < 20; ++i) EXPECT_EQ(ends.caller.Next().second[0].text(), StrCat(i));
    EXPECT_EQ(MappedRings(), listens && calls ? 2 : 0);
    ends.caller.transport->Close(ends.connection);
  }
}

}  // namespace
}  // namespace gradwire::net
