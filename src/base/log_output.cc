#include "base/log_output.h"

#include <fmt/format.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>

#include "base/kernel_files.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/standard_error.h"

namespace gradwire {
namespace {

constexpr int kRotatedFiles = 4;

google::LogSeverity SeverityOf(LogLevel level) {
  if (level == LogLevel::kError) return google::GLOG_ERROR;
  return level == LogLevel::kWarning ? google::GLOG_WARNING : google::GLOG_INFO;
}

// glog cuts its messages at this length too.
constexpr size_t kLongestMessage = 30000;

class LogOutput {
 public:
  LogOutput(std::string folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // The file comes first, since standard error may be stuck.
  void Write(const LogEvent& event) {
    const std::string line = FormatLogLine(event, SystemClock().Wall(), ::gettid());
    if (!folder_.empty()) WriteToFile(event, line);
    if (google::IsGoogleLoggingInitialized()) {
      standard_error_.Run([level = event.level, text = event.ToString()] {
        google::LogMessage("gradwire", kLogFormatVersion, SeverityOf(level)).stream() << text;
      });
    } else if (event.level >= LogLevel::kWarning ||
               (folder_.empty() && event.level == LogLevel::kDebug)) {
      standard_error_.Write(line);
    }
  }

 private:
  void WriteToFile(const LogEvent& event, const std::string& line) {
    const MutexLock lock(mutex_);
    // Another thread may still write under the name that the node has just given up.
    if (node_.empty() || event.name == "renamed") MoveTo(event.node);
    if (bytes_ > 0 && bytes_ + line.size() > max_bytes_) Rotate();
    Append(line);
    if (event.name == "clock") clock_ = event;
  }

  void Append(std::string_view text) GW_REQUIRES(mutex_) {
    // After a full disk, the part of a line that was written must not run into the next.
    const bool torn = file_.fail();
    file_.clear();
    file_ << (torn ? "\n" : "") << text << std::flush;
    bytes_ += text.size();
  }

  void Open() GW_REQUIRES(mutex_) {
    file_ = std::ofstream(path_, std::ios::app);
    if (!file_) standard_error_.Write(StrCat("gradwire: cannot write the log ", path_, "\n"));
    // An earlier process may have been killed in the middle of a line.
    std::ifstream earlier(path_);
    bytes_ = earlier.seekg(-1, std::ios::end) ? static_cast<uint64_t>(earlier.tellg()) + 1 : 0;
    if (bytes_ > 0 && earlier.get() != '\n') Append("\n");
  }

  // Lines written before the node knew its rank move to the file of its final name.
  void MoveTo(const std::string& node) GW_REQUIRES(mutex_) {
    std::string name = node_ = node;
    std::ranges::replace(name, '/', '-');
    const std::string first = std::exchange(path_, StrCat(folder_, "/", name, ".log"));
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
    Open();
    if (!file_ || first.empty() || first == path_) return;
    Append(TextOfFile(first));
    std::filesystem::remove(first, ignored);
  }

  void Rotate() GW_REQUIRES(mutex_) {
    std::error_code ignored;
    for (int age = kRotatedFiles; age > 0; --age) {
      std::filesystem::rename(age == 1 ? path_ : StrCat(path_, ".", age - 1),
                              StrCat(path_, ".", age), ignored);
    }
    Open();
    // Each file repeats the `clock` event, so that a reader can correct its times by itself.
    if (clock_) Append(FormatLogLine(*clock_, SystemClock().Wall(), ::gettid()));
  }

  const std::string folder_;
  const uint64_t max_bytes_;
  const StandardError standard_error_;
  Mutex mutex_;
  std::string node_ GW_GUARDED_BY(mutex_);
  std::string path_ GW_GUARDED_BY(mutex_);
  std::ofstream file_ GW_GUARDED_BY(mutex_);
  uint64_t bytes_ GW_GUARDED_BY(mutex_) = 0;
  std::optional<LogEvent> clock_ GW_GUARDED_BY(mutex_);
};

}  // namespace

std::string FormatLogLine(const LogEvent& event, Duration wall_time, int thread) {
  std::tm utc{};
  const std::time_t seconds = std::chrono::floor<std::chrono::seconds>(wall_time).count();
  gmtime_r(&seconds, &utc);
  return fmt::format("{}{}{:02}{:02} {:02}:{:02}:{:02}.{:06} {:5} gradwire:{}] {}\n",
                     google::GetLogSeverityName(SeverityOf(event.level))[0], 1900 + utc.tm_year,
                     1 + utc.tm_mon, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec,
                     Microseconds(wall_time) % 1'000'000, thread, kLogFormatVersion,
                     event.ToString().substr(0, kLongestMessage));
}

LogSink NewLogOutput(std::string folder, uint64_t max_bytes) {
  return [output = std::make_shared<LogOutput>(std::move(folder), max_bytes)](
             const LogEvent& event) { output->Write(event); };
}

}  // namespace gradwire
