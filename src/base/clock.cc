#include "base/clock.h"

#include <algorithm>

namespace gradwire {

Time RunningClock::Now() const {
  // Load the mark first, so that a mark set after a stall comes with a skipped_ that has the stall.
  const Time limit = mark_.load(std::memory_order_acquire) + grain_;
  const Duration behind = skipped();
  const Time now = source_.Now() - behind;
  if (now <= limit) [[likely]] {
    return now;
  }
  // While another thread moves the mark, the limit is between all earlier and all later readings.
  if (moving_.exchange(true, std::memory_order_acquire)) return limit;
  const Time marked = MoveMark();
  moving_.store(false, std::memory_order_release);
  return marked;
}

Time RunningClock::MoveMark() const {
  const Time real = source_.Now();
  const Time now = std::min(real - skipped(), mark_.load(std::memory_order_relaxed) + longest_gap_);
  skipped_.store(real - now, std::memory_order_release);
  mark_.store(now, std::memory_order_release);
  return now;
}

}  // namespace gradwire
