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

namespace gradwire {
namespace {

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

class LogOutput {
 public:
  explicit LogOutput(std::string folder) : folder_(std::move(folder)) {}

  void Write(const LogEvent& event) {
    const google::LogSeverity severity = SeverityOf(event.level);
    const std::string message = event.ToString();
    const bool hosted = google::IsGoogleLoggingInitialized();
    GlogLine line;
    google::LogMessage("gradwire", 1, severity, &line, hosted).stream() << message;

    const bool wanted =
        event.level >= LogLevel::kWarning || (folder_.empty() && event.level == LogLevel::kDebug);
    if (!hosted && wanted) std::fputs(line.text.c_str(), stderr);
    if (folder_.empty()) return;
    const std::lock_guard lock(mutex_);
    if (event.node != node_) Open(event.node);
    file_.clear();
    file_ << line.text << std::flush;
  }

 private:
  // Lines written before the node knew its rank move to the file of its final name.
  void Open(const std::string& node) {
    std::string name = node;
    std::ranges::replace(name, '/', '-');
    const std::filesystem::path path = std::filesystem::path(folder_) / (name + ".log");
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
    file_ = std::ofstream(path, std::ios::app);
    if (!file_) {
      std::fprintf(stderr, "gradwire: cannot write the log %s\n", path.c_str());
    } else if (!path_.empty()) {
      file_ << std::ifstream(path_).rdbuf();
      std::filesystem::remove(path_, ignored);
    }
    node_ = node;
    path_ = path;
  }

  const std::string folder_;
  std::mutex mutex_;  // Guards what follows.
  std::string node_;
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace

LogSink NewLogOutput(std::string folder) {
  return [output = std::make_shared<LogOutput>(std::move(folder))](const LogEvent& event) {
    output->Write(event);
  };
}

}  // namespace gradwire
