#pragma once

#include <sys/types.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <stdexcept>
#include <vector>

namespace gradwire::bench {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

template <typename Work>
double SecondsFor(Work work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

// User and system time of all of a process's threads. Process 0 is this one.
inline double CpuSecondsOf(pid_t process) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("cannot read the CPU time of a process");
  }
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// Interpolates between the two nearest of at least one value. The median is at 0.5.
inline double Quantile(std::vector<double> values, double fraction) {
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<ptrdiff_t>(position);
  std::ranges::nth_element(values, below);
  if (below + 1 == values.end()) return *below;
  return std::lerp(*below, *std::min_element(below + 1, values.end()),
                   position - std::floor(position));
}

// The times of rounds. Past kMostKept, evenly spaced ones stand for them all.
struct Times {
  static constexpr size_t kMostKept = 1 << 20;

  void Add(double seconds) {
    total += seconds;
    if ((count++ & (stride - 1)) != 0) return;
    if (kept.size() == kMostKept) {
      for (size_t i = 0; i < kMostKept / 2; ++i) kept[i] = kept[2 * i];
      kept.resize(kMostKept / 2);
      stride *= 2;
    }
    kept.push_back(seconds);
  }

  size_t count = 0;
  double total = 0;
  std::vector<double> kept;
  size_t stride = 1;
};

// Repeats `round`, which returns how long its measured part took, for `seconds` and at least once.
template <typename Round>
Times Repeat(double seconds, Round round) {
  Times times;
  const Stopwatch watch;
  do {
    times.Add(round());
  } while (watch.seconds() < seconds);
  return times;
}

}  // namespace gradwire::bench
