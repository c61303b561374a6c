#include "base/log_output.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <optional>

#include "base/log.h"

namespace gradwire {
namespace {

constexpr int kRotatedFiles = 4;

google::LogSeverity SeverityOf(LogLevel level) {
  if (level == LogLevel::kError) return google::GLOG_ERROR;
  return level == LogLevel::kWarning ? google::GLOG_WARNING : google::GLOG_INFO;
}

// glog's line for a message, with the time in UTC so that the files of different hosts compare.
class GlogLine final : public google::LogSink {
 public:
  void send(google::LogSeverity severity, const char* /*path*/, const char* file, int line,
            const google::LogMessageTime& time, const char* message, size_t size) override {
    std::tm utc{};
    const std::time_t seconds = time.timestamp();
    gmtime_r(&seconds, &utc);
    std::array<char, 128> prefix{};
    const size_t used = std::strftime(prefix.data(), prefix.size(), "%Y%m%d %T", &utc);
    std::snprintf(prefix.data() + used, prefix.size() - used, ".%06ld %5d %s:%d] ",
                  static_cast<long>(time.usec()), gettid(), file, line);
    text = google::GetLogSeverityName(severity)[0];
    text.append(prefix.data()).append(message, size).append("\n");
  }

  std::string text;
};

// Also passes the event to the program's glog, if `hosted`.
std::string FormatLine(const LogEvent& event, bool hosted) {
  GlogLine line;
  google::LogMessage("gradwire", kLogFormatVersion, SeverityOf(event.level), &line, hosted).stream()
      << event.ToString();
  return std::move(line.text);
}

class LogOutput {
 public:
  LogOutput(std::string folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  void Write(const LogEvent& event) {
    const bool hosted = google::IsGoogleLoggingInitialized();
    const bool wanted =
        event.level >= LogLevel::kWarning || (folder_.empty() && event.level == LogLevel::kDebug);
    const std::string line = FormatLine(event, hosted);
    if (!hosted && wanted) std::fputs(line.c_str(), stderr);
    if (folder_.empty()) return;
    const std::lock_guard lock(mutex_);
    // Another thread may still write under the name that the node has just given up.
    if (node_.empty() || event.name == "renamed") MoveTo(event.node);
    if (bytes_ > 0 && bytes_ + line.size() > max_bytes_) Rotate();
    Append(line);
    if (event.name == "clock") clock_ = event;
  }

 private:
  void Append(std::string_view text) {
    // After a full disk, the part of a line that was written must not run into the next.
    const bool torn = file_.fail();
    file_.clear();
    file_ << (torn ? "\n" : "") << text << std::flush;
    bytes_ += text.size();
  }

  void Open() {
    file_ = std::ofstream(path_, std::ios::app);
    if (!file_) std::fprintf(stderr, "gradwire: cannot write the log %s\n", path_.c_str());
    // An earlier process may have been killed in the middle of a line.
    std::ifstream earlier(path_);
    bytes_ = earlier.seekg(-1, std::ios::end) ? static_cast<uint64_t>(earlier.tellg()) + 1 : 0;
    if (bytes_ > 0 && earlier.get() != '\n') Append("\n");
  }

  // Lines written before the node knew its rank move to the file of its final name.
  void MoveTo(const std::string& node) {
    std::string name = node_ = node;
    std::ranges::replace(name, '/', '-');
    const std::string first = std::exchange(path_, StrCat(folder_, "/", name, ".log"));
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
    Open();
    if (!file_ || first.empty() || first == path_) return;
    Append(StrCat(std::ifstream(first).rdbuf()));
    std::filesystem::remove(first, ignored);
  }

  void Rotate() {
    std::error_code ignored;
    for (int age = kRotatedFiles; age > 0; --age) {
      std::filesystem::rename(age == 1 ? path_ : StrCat(path_, ".", age - 1),
                              StrCat(path_, ".", age), ignored);
    }
    Open();
    // Whichever files are kept, their times can be corrected.
    if (clock_) Append(FormatLine(*clock_, false));
  }

  const std::string folder_;
  const uint64_t max_bytes_;
  std::mutex mutex_;  // Guards what follows.
  std::string node_;
  std::string path_;
  std::ofstream file_;
  uint64_t bytes_ = 0;
  std::optional<LogEvent> clock_;
};

}  // namespace

LogSink NewLogOutput(std::string folder, uint64_t max_bytes) {
  return [output = std::make_shared<LogOutput>(std::move(folder), max_bytes)](
             const LogEvent& event) { output->Write(event); };
}

}  // namespace gradwire
