// Events: one line each, with a name, the node and key=value fields.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/text.h"
#include "gradwire/log.h"

namespace gradwire {

struct Field {
  template <typename T>
  Field(std::string_view name, const T& content) : key(name), value(StrCat(content)) {}
  Field(std::string_view name, Duration content) : key(name), value(FormatDuration(content)) {}

  std::string_view key;
  std::string value;
};
using Fields = std::initializer_list<Field>;

// One node's log. Safe on any thread.
class Logger {
 public:
  Logger(const Clock& clock, std::string node, int verbosity, LogSink sink)
      : clock_(clock), sink_(std::move(sink)), verbosity_(verbosity), node_(std::move(node)) {}

  // A node may learn its rank only from the scheduler.
  void Rename(std::string node);
  bool verbose() const { return verbosity_.load(std::memory_order_relaxed) > 0; }

  void Debug(std::string_view name, Fields fields = {}) {
    if (verbose()) Write(LogLevel::kDebug, name, fields);
  }
  void Info(std::string_view name, Fields fields = {}) { Write(LogLevel::kInfo, name, fields); }
  void Warn(std::string_view name, Fields fields = {}) { Write(LogLevel::kWarning, name, fields); }
  void Error(std::string_view name, Fields fields = {}) { Write(LogLevel::kError, name, fields); }
  // For a fault that may repeat: writes one line of this name in five seconds, with the `count` of
  // all so far.
  void Repeating(LogLevel level, std::string_view name, Fields fields);

  // The node's oldest long wait, for `gradwire status`; empty if it has none.
  std::string waiting_for() const;

 private:
  friend class LongWait;
  struct Repeats {
    uint64_t count = 0;
    Time quiet_until = Time::min();
  };

  void Write(LogLevel level, std::string_view name, Fields fields, uint64_t count = 0);

  const Clock& clock_;
  const LogSink sink_;
  std::atomic<int> verbosity_;

  mutable std::mutex mutex_;  // Guards what follows.
  std::string node_;
  std::map<std::string, Repeats, std::less<>> repeats_;
  std::map<uint64_t, std::string> waits_;
  uint64_t last_wait_ = 0;
};

// Says who waits for whom, for what and since when, once a wait has lasted too long, and says when
// such a wait ends.
class LongWait {
 public:
  LongWait(Logger& log, std::string what, std::string name, Time since);
  LongWait(const LongWait&) = delete;
  LongWait& operator=(const LongWait&) = delete;
  ~LongWait();

  // Call as often as is convenient. It logs at growing intervals of at most `longest_silence`.
  void StillWaitingFor(std::string_view whom, Duration longest_silence = std::chrono::minutes(1));

 private:
  Logger& log_;
  std::string what_;
  std::string name_;
  Time since_;
  Time quiet_until_;
  uint64_t id_ = 0;  // Set once it has been logged.
};

}  // namespace gradwire
