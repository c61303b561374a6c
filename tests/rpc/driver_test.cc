#include "rpc/driver.h"

#include <gtest/gtest.h>

#include <thread>

#include "net/network.h"
#include "rpc/scoped_call.h"

namespace gradwire::rpc {
namespace {

constexpr const char* kWrongThread = "used a loop without holding its driver's lock";

// A loop and an endpoint that have no driver yet.
struct Undriven {
  SystemClock clock;
  Logger log{clock, "test", 0, [](const LogEvent&) {}};
  std::unique_ptr<Disk> disk = NewSystemDisk();
  DiskWatch disk_watch{clock, log, std::chrono::hours(1)};
  std::unique_ptr<Memory> memory = NewSystemMemory();
  Stats stats;
  World world{clock, *disk, disk_watch, *memory, log, stats};
  Loop loop{clock, net::Network::Create({.in_process = true}).value()->NewTransport(log).value()};
  Endpoint endpoint{loop, world, {}};
  Timer timer{loop};
};

struct Driven : Undriven {
  Driver driver{loop};
};

// Each statement makes its own Driven, so that only the child process has threads.
class DriverDeathTest : public testing::Test {
 protected:
  DriverDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(DriverDeathTest, UsingALoopWithoutTheLockAborts) {
  EXPECT_DEATH(Driven().loop.Defer([] {}), kWrongThread);
  EXPECT_DEATH(Driven().loop.Turn(), kWrongThread);
  EXPECT_DEATH(Driven().timer.At(kNever, [] {}), kWrongThread);
  EXPECT_DEATH(Driven().driver.Callback([] {}), kWrongThread);
}

TEST_F(DriverDeathTest, UsingAnEndpointWithoutTheLockAborts) {
  const auto start = [](Driven&& driven) {
    const ScopedCall call(driven.endpoint, {}, {}, {}, {});
  };
  EXPECT_DEATH(start(Driven()), kWrongThread);
  EXPECT_DEATH(Driven().endpoint.Reply({}, Message()), kWrongThread);
  EXPECT_DEATH(Driven().endpoint.Disconnect({}, {}), kWrongThread);
  EXPECT_DEATH(Driven().endpoint.Shutdown({}), kWrongThread);
}

TEST_F(DriverDeathTest, OwnershipIsOneThreadsAndEndsWithTheLock) {
  const auto after_run = [] {
    Driven driven;
    driven.driver.Run([] {});
    driven.loop.AssertOwner();
  };
  const auto beside_the_owner = [] {
    Driven driven;
    driven.driver.Run([&] { std::thread([&] { driven.loop.AssertOwner(); }).join(); });
  };
  const auto in_a_callback = [] {
    Driven driven;
    driven.driver.Run([&] { driven.driver.Callback([&] { driven.loop.AssertOwner(); }); });
  };
  EXPECT_DEATH(after_run(), kWrongThread);
  EXPECT_DEATH(beside_the_owner(), kWrongThread);
  EXPECT_DEATH(in_a_callback(), kWrongThread);
}

TEST(DriverTest, AnyThreadMayUseALoopBeforeItsDriverStartsAndAfterItHasJoined) {
  Undriven undriven;
  int ran = 0;
  undriven.loop.Defer([&] { ++ran; });
  Driver driver(undriven.loop);
  driver.Join();
  driver.Run([] {});
  undriven.loop.Defer([&] { ++ran; });
  undriven.loop.Turn();
  EXPECT_EQ(ran, 2);
}

TEST(DriverTest, ThreadsThatWaitTogetherEachOwnTheLoopWhenTheyWake) {
  Driven driven;
  int ran = 0;
  const auto post_and_wait = [&] {
    for (int i = 0; i < 200; ++i) {
      bool done = false;
      driven.loop.Post([&] { driven.loop.Defer([&] { done = ++ran > 0; }); });
      const auto is_done = [&] {
        driven.loop.AssertOwner();
        return done;
      };
      EXPECT_TRUE(driven.driver.Await(is_done, kNever));
    }
  };
  std::thread other(post_and_wait);
  post_and_wait();
  other.join();
  EXPECT_EQ(ran, 400);
}

}  // namespace
}  // namespace gradwire::rpc
