// The library's text and parsing must not follow the locale of the program that uses it.
#include <fstream>
#include <locale>

#include "base/cores.h"
#include "base/log.h"
#include "base/log_output.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "checkpoint/folder.h"
#include "settings/values.h"
#include "support/job.h"
#include "support/memory_disk.h"

namespace gradwire {
namespace {

// Numbers with groups of three digits and a decimal comma, such as 1.234.567,5.
class GroupedNumbers final : public std::numpunct<char> {
 public:
  explicit GroupedNumbers(char separator) : separator_(separator) {}

 private:
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return separator_; }
  std::string do_grouping() const override { return "\3"; }

  char separator_;
};

class LocaleTest : public testing::TestWithParam<char> {
 protected:
  ~LocaleTest() override { std::locale::global(earlier_); }

 private:
  const std::locale earlier_ =
      std::locale::global(std::locale(std::locale::classic(), new GroupedNumbers(GetParam())));
};

INSTANTIATE_TEST_SUITE_P(Separators, LocaleTest, testing::Values('.', ' '));

TEST_P(LocaleTest, MessagesHavePlainNumbers) {
  EXPECT_EQ(StrCat(1234567, " ", 1234.5, " ", Worker(1000)), "1234567 1234.5 worker/1000");
  EXPECT_EQ(Fail(Code::kAborted, uint64_t{65536}, " rows").ToString(), "aborted: 65536 rows");
  EXPECT_EQ(Join(std::vector(1002, 1000), 2), "1000,1000,+1000");
  EXPECT_EQ(FormatDuration(std::chrono::milliseconds(1234500)), "1234.5s");
  EXPECT_EQ(PrintBytes(1000001), "1000001");
}

TEST_P(LocaleTest, LogLinesHavePlainNumbers) {
  const SystemClock clock;
  std::string line;
  Logger log(clock, "worker/0", 0, [&line](const LogEvent& event) {
    line = FormatLogLine(event, std::chrono::microseconds(1'000'000'000'001'234), 4321);
  });
  log.Info("e", {{"rows", 1234567}, {"rate", 1234.5}, {"waited", Duration(std::chrono::hours(1))}});
  EXPECT_EQ(line,
            "I20010909 01:46:40.001234  4321 gradwire:1] event=e node=worker/0 rows=1234567 "
            "rate=1234.5 waited=3600s\n");
}

TEST_P(LocaleTest, SettingsAreParsedWithADecimalPoint) {
  EXPECT_EQ(ParseDuration("1.500s"), std::chrono::milliseconds(1500));
  EXPECT_EQ(ParseDuration("1,5s"), std::nullopt);
  EXPECT_EQ(ParseInteger("1.000"), std::nullopt);
}

TEST_P(LocaleTest, TheKernelsNumbersStayApart) {
  const ScratchFolder root;
  std::filesystem::create_directories(root.path() + "/proc/self");
  std::ofstream(root.path() + "/proc/self/mountinfo") << "1 0 0:1 / / rw - cgroup2 cgroup2 rw\n";
  std::ofstream(root.path() + "/proc/self/cgroup") << "0::/\n";
  std::ofstream(root.path() + "/proc/self/statm") << "900 800 700 600 500 400 0\n";
  std::ofstream(root.path() + "/cpu.max") << "250000 100000\n";
  EXPECT_EQ(CgroupQuota(root.path()), 2.5);
  EXPECT_EQ(NewSystemMemory(root.path())->Resident(), 800 * ::sysconf(_SC_PAGESIZE));
  EXPECT_EQ(StatOf(::getpid()).parent, ::getppid());
}

TEST_P(LocaleTest, CheckpointsKeepTheirNamesAndText) {
  EXPECT_EQ(checkpoint::ShardFileName(4095), "partition-4095.safetensors");
  EXPECT_EQ(checkpoint::WorkerFileName(12345), "worker-12345.safetensors");

  MemoryDisk disk;
  ASSERT_THAT(disk.MakeFolder("/saves/gradwire-checkpoint-001233"), Succeeds());
  checkpoint::Manifest manifest{.lineage = {{.run = 0xabcdef012345, .save = 1000}}};
  const std::string first = checkpoint::BeginCheckpoint(disk, "/saves", manifest.lineage).value();
  EXPECT_EQ(first, "/saves/gradwire-checkpoint-001234");
  EXPECT_EQ(ReadFile(disk, first + "/owner", 1000).value(),
            "0000abcdef012345 1000\n" + first + "\n");
  ASSERT_THAT(CommitCheckpoint(disk, first, manifest, 1), Succeeds());
  EXPECT_EQ(checkpoint::OpenCheckpoint(disk, "/saves")->manifest.lineage, manifest.lineage);

  // The next save prunes the first only if it can read the first one's owner.
  ++manifest.lineage.front().save;
  const std::string second = checkpoint::BeginCheckpoint(disk, "/saves", manifest.lineage).value();
  ASSERT_THAT(CommitCheckpoint(disk, second, manifest, 1), Succeeds());
  EXPECT_FALSE(disk.List(first).ok());
}

}  // namespace
}  // namespace gradwire
