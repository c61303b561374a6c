// Events: one line each, with a name, the node and key=value fields. docs/log-format.md lists them.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/text.h"
#include "gradwire/log.h"

namespace gradwire {

// Every line carries this version. It grows when the grammar or the meaning of a field changes.
inline constexpr int kLogFormatVersion = 1;

inline int64_t Microseconds(Duration duration) { return duration.count() / 1000; }

struct Field {
  template <typename T>
  Field(std::string_view name, const T& content) : key(name) {
    // The two common cases skip StrCat, since verbose logs build fields for each request.
    if constexpr (std::is_integral_v<T>) {
      value = std::to_string(content);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      value = content;
    } else {
      value = StrCat(content);
    }
  }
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

  // `sample` is at least 1. Returns whether anything changed.
  bool SetVerbosity(int verbosity, int sample);
  bool verbose() const { return verbosity_.load(std::memory_order_relaxed) > 0; }
  // Whether the events of this request, or step, are wanted. Every node gives the same answer.
  // Traffic that no user's call caused has the id 0.
  bool Samples(uint64_t id) const { return verbose() && InSample(id); }

  void Write(LogLevel level, std::string_view name, std::span<const Field> fields);
  void Debug(std::string_view name, Fields fields = {}) {
    if (verbose()) Write(LogLevel::kDebug, name, fields);
  }
  void Info(std::string_view name, Fields fields = {}) { Write(LogLevel::kInfo, name, fields); }
  void Warn(std::string_view name, Fields fields = {}) { Write(LogLevel::kWarning, name, fields); }
  void Error(std::string_view name, Fields fields = {}) { Write(LogLevel::kError, name, fields); }
  // Logs a fault that may repeat. At most one line of this name is written in five seconds, and its
  // `count` field has the number of faults so far.
  void Repeating(LogLevel level, std::string_view name, Fields fields);
  // Logs the first event of this name, and drops the later ones.
  void Once(LogLevel level, std::string_view name, Fields fields);
  // Writes the latest held-back event of each name whose five seconds have passed by `now`.
  void FlushRepeats(Time now);
  // Logs that a wait has reached its time limit, however short that limit was.
  void GaveUp(std::string_view what, std::string_view name, std::string_view whom, Duration waited,
              uint64_t request = 0);

  // The node's oldest long wait, for `gradwire status`; empty if it has none.
  std::string waiting_for() const;

 private:
  friend class LongWait;
  struct Repeats {
    uint64_t count = 0;
    Time quiet_until = Time::min();
    std::optional<LogEvent> held_back;
  };

  bool InSample(uint64_t id) const;
  LogEvent MakeEvent(LogLevel level, std::string_view name, std::span<const Field> fields) const;

  const Clock& clock_;
  const LogSink sink_;
  std::atomic<int> verbosity_;
  std::atomic<int> sample_ = 1;

  mutable Mutex mutex_;
  std::string node_ GW_GUARDED_BY(mutex_);
  std::map<std::string, Repeats, std::less<>> repeats_ GW_GUARDED_BY(mutex_);
  std::set<std::string> written_once_ GW_GUARDED_BY(mutex_);
  std::map<uint64_t, std::string> waits_ GW_GUARDED_BY(mutex_);
  uint64_t last_wait_ GW_GUARDED_BY(mutex_) = 0;
};

// Once a wait has lasted kLong, logs who waits for whom, for what and since when. The end of such a
// wait is logged too.
class LongWait {
 public:
  static constexpr Duration kLong = std::chrono::seconds(3);

  LongWait(Logger& log, std::string what, std::string name, Time since, uint64_t request = 0);
  LongWait(const LongWait&) = delete;
  LongWait& operator=(const LongWait&) = delete;
  ~LongWait();

  // A healthy job may be slow to start, because its programs must load. After this call, the wait's
  // lines become warnings only after a minute or half of `start_timeout`, whichever is less.
  void ExpectSlowStart(Duration start_timeout);
  // Call as often as is convenient. It logs at growing intervals of at most `longest_silence`, and
  // sooner when `whom` changes.
  void StillWaitingFor(std::string_view whom, Duration longest_silence = std::chrono::minutes(1));

 private:
  Logger& log_;
  std::string what_;
  std::string name_;
  Time since_;
  uint64_t request_;
  Time logged_at_;
  Time quiet_until_;
  Duration expected_{};
  std::string whom_;
  uint64_t id_ = 0;  // 0 until the wait has been logged.
};

}  // namespace gradwire
