#pragma once

#include <atomic>
#include <chrono>

#include "gradwire/config.h"

namespace gradwire {

using Time = std::chrono::steady_clock::time_point;
inline constexpr Time kNever = Time::max();

// `now + wait`, without overflow.
inline Time Later(Time now, Duration wait) { return wait >= kNever - now ? kNever : now + wait; }

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time Now() const = 0;
  // The time since 1970, for comparing the logs of different hosts. No decision depends on it.
  virtual Duration Wall() const = 0;
  // Whoever waits for a time on this clock must read it at least this often.
  virtual Duration LongestSleep() const { return Duration::max(); }
  // The time that Now has left out because the process did not run. This call detects no stall.
  virtual Duration skipped() const { return {}; }
};

class SystemClock final : public Clock {
 public:
  Time Now() const override { return std::chrono::steady_clock::now(); }
  Duration Wall() const override { return std::chrono::system_clock::now().time_since_epoch(); }
};

// The time for which a process has run, so that a suspension uses up none of its deadlines. A gap
// of more than `longest_gap` between two readings is a stall, and counts as no more than that.
// Any thread may read it. It never goes back, and it takes no lock that a fork could leave held.
class RunningClock final : public Clock {
 public:
  RunningClock(const Clock& source, Duration longest_gap)
      : source_(source), longest_gap_(longest_gap), mark_(source.Now()) {}

  Time Now() const override;
  Duration Wall() const override { return source_.Wall(); }
  Duration LongestSleep() const override { return longest_gap_ / 2; }
  Duration skipped() const override { return skipped_.load(std::memory_order_acquire); }

 private:
  Time MoveMark() const;

  const Clock& source_;
  const Duration longest_gap_;
  // The mark moves only this often, so nearly every reading writes nothing that threads share.
  const Duration grain_ = longest_gap_ / 8;
  // A recent reading, from which gaps are measured. No reading so far is past mark_ + grain_.
  mutable std::atomic<Time> mark_;
  mutable std::atomic<Duration> skipped_{};
  mutable std::atomic<bool> moving_ = false;  // True while a thread changes the two fields above.
};

}  // namespace gradwire
