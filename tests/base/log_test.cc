#include "base/log.h"

#include <fstream>

#include "base/log_output.h"
#include "rpc/tracer.h"
#include "support/job.h"

namespace gradwire {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::MatchesRegex;

class LogTest : public testing::Test, public Clock {
 public:
  Time Now() const override { return now; }
  Duration Wall() const override { return now.time_since_epoch(); }
  void Pass(int seconds) { now += std::chrono::seconds(seconds); }

  Time now;
  std::vector<std::string> lines;
  Logger log{*this, "worker/0", 0, [this](const LogEvent& e) { lines.push_back(e.ToString()); }};
};

std::vector<std::string> LinesOfLog(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

TEST_F(LogTest, AUsersTextStaysInItsField) {
  log.Info("e", {{"table", "a\"\nevent=x"}, {"empty", ""}, {"bytes", "\xff"}});
  EXPECT_THAT(lines, ElementsAre("event=e node=worker/0 table=\"a\\\"\\nevent=x\" empty=\"\" "
                                 "bytes=\"\xef\xbf\xbd\""));
}

TEST_F(LogTest, ABurstOfOneFaultIsTwoLinesAndLosesNoCount) {
  for (int i = 0; i < 1000; ++i) log.Repeating(LogLevel::kWarning, "fault", {{"i", i}});
  log.FlushRepeats(now);
  EXPECT_EQ(lines.size(), 1);
  Pass(5);
  log.FlushRepeats(now);
  log.FlushRepeats(kNever);
  EXPECT_THAT(lines, ElementsAre(EndsWith("i=0 count=1"), EndsWith("i=999 count=1000")));
}

TEST_F(LogTest, AWaitIsLoggedLessAndLessOftenUnlessItsObjectChanges) {
  {
    LongWait wait(log, "barrier", "b", now);
    for (int second = 0; second < 20; ++second, Pass(1)) {
      wait.StillWaitingFor(second < 16 ? "worker/1,worker/2" : "worker/2");
    }
    EXPECT_EQ(log.waiting_for(), "barrier b: worker/2");
  }
  EXPECT_THAT(lines,
              ElementsAre(EndsWith("waited=3s id=1"), EndsWith("waited=6s id=1"),
                          EndsWith("waited=12s id=1"), EndsWith("=worker/2 waited=16s id=1"),
                          "event=wait_end node=worker/0 what=barrier name=b waited=20s id=1"));
  EXPECT_EQ(log.waiting_for(), "");
}

TEST_F(LogTest, TheRingKeepsTheLatestMessagesAndLogsNone) {
  rpc::Tracer tracer(*this, log);
  for (uint64_t trace = 1; trace <= 1000; ++trace) {
    tracer.Replied({.sender = Worker(70'000), .trace = trace}, 8, Code::kNotFound);
    tracer.Received({.method = rpc::Method::Heartbeat}, 8);
  }
  const Time flushed = now;
  tracer.Flushed(flushed);
  Pass(1);
  const auto records = tracer.Recent();
  ASSERT_EQ(records.size(), rpc::Tracer::kRingSize - 1);
  EXPECT_EQ(records.back().trace, 1000);
  EXPECT_EQ(records.front().time, flushed);
  EXPECT_EQ(records.front().peer, Worker(70'000));
  EXPECT_EQ(records.front().code, Code::kNotFound);
  EXPECT_THAT(lines, ElementsAre());
}

TEST_F(LogTest, ARingThatIsReadWhileItIsWrittenShowsNoTornRecord) {
  rpc::Tracer tracer(*this, log);
  const std::jthread writer([&tracer](const std::stop_token& stop) {
    for (uint64_t n = 1; !stop.stop_requested(); ++n) tracer.Received({.trace = n}, n);
  });
  for (size_t seen = 0; seen < 10'000;) {
    for (const rpc::Tracer::Record& record : tracer.Recent()) {
      ASSERT_EQ(record.trace, record.bytes);
      ++seen;
    }
  }
}

TEST(LogOutput, JoinsTheFileOfItsRankAfterALineThatWasCutOff) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/worker-3.log";
  std::ofstream(path) << "cut off";
  const SystemClock clock;
  Logger log(clock, "worker@host", 0, NewLogOutput(folder.path(), 1 << 20));
  log.Info("first");
  log.Rename("worker/3");
  EXPECT_THAT(LinesOfLog(path),
              ElementsAre("cut off",
                          MatchesRegex("I[0-9]{8} [0-9:.]{15} +[0-9]+ gradwire:1. event=first .*"),
                          EndsWith("event=renamed node=worker/3 was=worker@host")));
  EXPECT_FALSE(std::filesystem::exists(folder.path() + "/worker@host.log"));
}

}  // namespace
}  // namespace gradwire
