#include "base/clock.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

namespace gradwire {
namespace {

class RunningClockTest : public testing::Test, public Clock {
 public:
  Time Now() const override { return Time(Duration(ticks.load())); }
  Duration Wall() const override { return Now().time_since_epoch(); }
  void Pass(Duration time) { ticks += time.count(); }

  static constexpr Duration kGap = std::chrono::seconds(1);
  std::atomic<Duration::rep> ticks = 0;
  const RunningClock running{*this, kGap};
};

TEST_F(RunningClockTest, LosesNothingWhileItIsReadOftenEnough) {
  for (int round = 0; round < 100; ++round) {
    Pass(round % 3 == 0 ? running.LongestSleep() : std::chrono::milliseconds(round));
    EXPECT_EQ(running.Now(), Now());
  }
}

TEST_F(RunningClockTest, AStallCountsAsTheLongestGap) {
  Pass(std::chrono::hours(24));
  EXPECT_EQ(running.Now(), Time(kGap));
  EXPECT_EQ(running.Wall(), std::chrono::hours(24));
  Pass(Duration(7));
  EXPECT_EQ(running.Now(), Time(kGap + Duration(7)));
  EXPECT_EQ(running.Now() + running.skipped(), Now());
}

TEST_F(RunningClockTest, NoThreadSeesAnEarlierTimeThanAnotherHasSeen) {
  std::atomic<Time> published;
  std::atomic<int> reversals = 0;
  const auto read = [&] {
    for (int round = 0; round < 200'000; ++round) {
      Pass(kGap * (round % 7 == 0 ? round % 23 : 1) / 20);
      const Time seen = published;
      const Time now = running.Now();
      if (now < seen) ++reversals;
      published = now;
    }
  };
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(read);
  threads.clear();
  EXPECT_EQ(reversals, 0);
  EXPECT_GT(running.skipped(), Duration::zero());
}

}  // namespace
}  // namespace gradwire
