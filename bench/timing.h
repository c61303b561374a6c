#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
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

// Repeats `round`, which returns how long its measured part took: for a tenth of `seconds` to warm
// up, then for `seconds`, and at least once each. Returns the times after the warm-up.
template <typename Round>
std::vector<double> Repeat(double seconds, Round round) {
  std::vector<double> times;
  for (const double phase : {seconds / 10, seconds}) {
    times.clear();
    const Stopwatch watch;
    do {
      times.push_back(round());
    } while (watch.seconds() < phase);
  }
  return times;
}

// Interpolates between the two nearest of at least one value. The median is at 0.5.
inline double Quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], position - static_cast<double>(below));
}

}  // namespace gradwire::bench
