#include "train/libsvm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "gradwire/status.h"
#include "train/line_reader.h"

namespace gradwire::train {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class LibsvmTest : public ::testing::Test {
 protected:
  ~LibsvmTest() override { std::filesystem::remove(path_); }

  void Write(const std::string& text) const { std::ofstream(path_, std::ios::binary) << text; }

  void WriteGzip(const std::string& text) const {
    gzFile file = gzopen(path_.c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
  }

  // The rows in one standard spelling, or the error.
  std::string Read(Share share = {}) const try {
    const LibsvmFile file(path_);
    file.Check(share);
    std::ostringstream text;
    const auto stream = file.Read(share, 0);
    for (Example example; stream->Next(example);) {
      text << example.positive;
      for (const auto [index, value] : example.features) text << ' ' << index << ':' << value;
      text << '\n';
    }
    return text.str();
  } catch (const Error& error) {
    return std::string(error.status().message());
  }

  std::string path_ = ::testing::TempDir() + "données " + std::to_string(getpid()) + ".svm";
};

TEST_F(LibsvmTest, EverySpellingGivesTheCleanRows) {
  const std::string clean = "1 0:0.5 7:2\n0\n0 18446744073709551615:-0.001\n";
  for (const char* text : {
           "1 0:0.5 7:2\n0\n0 18446744073709551615:-0.001",
           "+1 0:.5 7:+2.\n-1\n-1 18446744073709551615:-1e-3\n",
           "1.0 0:5E-1 7:2.0\n0.0\n-0 18446744073709551615:-0.001\n",
           "1 0:0.5 7:2\r\n0\r\n0 18446744073709551615:-0.001\r\n",
           "1 0:0.5 7:2\r0\r0 18446744073709551615:-0.001\r",
           "\uFEFF1 0:0.5 7:2\n0\n0 18446744073709551615:-0.001\n",
           "\n  1\t0:0.5  \t7:2 \n \t\n0 \n0 18446744073709551615:-0.001\n\n",
           "# é\n1 0:0.5 7:2 # 9:1\n0#x\n  # y\n0 18446744073709551615:-0.001#z\n",
           "1 qid:3 0:0.5 7:2\n0 qid:3\n0 qid:4 18446744073709551615:-0.001\n",
           "1 7:1.5 0:0.5 007:0.5\n0 4:0 5:1e-60\n0 18446744073709551615:-0.001\n",
       }) {
    Write(text);
    EXPECT_EQ(Read(), clean) << text;
    WriteGzip(text);
    EXPECT_EQ(Read(), clean) << "gzip of " << text;
  }
}

TEST_F(LibsvmTest, ABadLineGivesFileLineAndCause) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"2 1:1", "'2' is not a label"},
           {"nan 1:1", "'nan' is not a label"},
           {"+-1 1:1", "'+-1' is not a label"},
           {"1:1 2:1", "'1:1' is not a label"},
           {"-1 1:1", "'-1' is a third label"},
           {"1 5", "'5' is not a feature"},
           {"1 -5:1", "has an index"},
           {"1 1.5:1", "has an index"},
           {"1 18446744073709551616:1", "has an index"},
           {"1 5:", "not a number"},
           {"1 5:0,5", "not a number"},
           {"1 5:nan", "not finite"},
           {"1 5:1e39", "not finite"},
           {"1 5:3e38 5:3e38", "index 5 is repeated"},
           {"1 " + std::string(1000, 'x'), "x...' is not a feature"},
           {std::string("1\0 \0", 4), "UTF-16"},
       }) {
    Write("# Comment\r\n\r\n0 1:1\r\n" + line + "\r\n");
    EXPECT_THAT(Read(), AllOf(HasSubstr(path_ + ":4: "), HasSubstr(cause)));
  }
}

TEST_F(LibsvmTest, SharesDealRowsAndNotLines) {
  Write("1 1:1\n\n1 2:1\n# Comment\n1 3:1\n1 4:1\n");
  EXPECT_EQ(Read({0, 3}), "1 1:1\n1 4:1\n");
  EXPECT_EQ(Read({1, 3}), "1 2:1\n");
  EXPECT_EQ(Read({4, 5}), "");
  EXPECT_EQ(LibsvmFile(path_).Check({4, 5}).rows, 4);
}

TEST_F(LibsvmTest, TheDigestIsOfTheRowsAndTheirOrder) {
  const auto digest = [this](uint64_t workers) {
    uint64_t sum = 0;
    for (uint64_t rank = 0; rank < workers; ++rank) {
      sum += LibsvmFile(path_).Check({rank, workers}).digest;
    }
    return sum;
  };
  Write("1 1:1 2:0.5\n0 3:1\n0\n");
  const uint64_t expected = digest(1);
  EXPECT_EQ(expected, 9059649656073957025U) << "checkpoints store this";
  WriteGzip("# Rows\r\n+1\t2:5e-1  1:1\r\n\r\n-1 3:1 4:0\r\n-1");
  EXPECT_EQ(digest(2), expected);
  EXPECT_EQ(digest(5), expected);
  for (const char* other : {"0 3:1\n1 1:1 2:0.5\n0\n", "1 1:1 2:0.5\n0 3:1\n1\n",
                            "1 1:1 2:0.5\n0 4:1\n0\n", "1 1:1 2:0.5\n0 3:2\n0\n"}) {
    Write(other);
    EXPECT_NE(digest(1), expected) << other;
  }
}

TEST_F(LibsvmTest, LineNumbersHoldAcrossReads) {
  // Lines of an odd length put the end of some read between a CR and its LF.
  constexpr int kLines = 300'000;
  std::string text;
  for (int i = 0; i < kLines; ++i) text += "1\r\n";
  Write(text + "x\r\n");
  EXPECT_THAT(Read(), HasSubstr(":" + std::to_string(kLines + 1) + ": "));
}

TEST_F(LibsvmTest, ALineMayReachTheLimitButNotPassIt) {
  const std::string longest = "1 #" + std::string(LineReader::kMaxLineBytes - 3, 'x');
  Write("0\n" + longest + "\n");
  EXPECT_EQ(LibsvmFile(path_).Check({}).rows, 2);
  Write("0\n" + longest + "x\n");
  EXPECT_THAT(Read(), HasSubstr(":2: the line is longer than the limit of 16 MiB"));
}

TEST_F(LibsvmTest, RefusesWhatIsNotAWholeFileOfRows) {
  EXPECT_THAT(Read(), AllOf(HasSubstr(path_), HasSubstr("No such file")));
  Write("# Only a comment\n");
  EXPECT_EQ(Read(), path_ + " has no rows");
  WriteGzip("1 1:1\n0 2:1\n");
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - 4);
  EXPECT_THAT(Read(), AllOf(HasSubstr(path_), HasSubstr("incomplete")));
  std::filesystem::remove(path_);
  std::filesystem::create_directory(path_);
  EXPECT_THAT(Read(), HasSubstr("is a folder"));
}

}  // namespace
}  // namespace gradwire::train
