#pragma once

#include <array>

#include "bench/client.h"
#include "bench/timing.h"

namespace gradwire::bench {

struct Percentile {
  const char* key;
  const char* heading;
  double fraction;
};

inline constexpr std::array<Percentile, 4> kPercentiles = {
    {{"p50", "p50", 0.5}, {"p90", "p90", 0.9}, {"p99", "p99", 0.99}, {"p999", "p99.9", 0.999}}};
inline constexpr const char* kCpuKey = "cpu_seconds_per_gb";

// What one round amounts to.
struct RoundSize {
  double units = 0;  // Of the workload's result, which is these a second.
  double bytes = 0;  // Of payload, in both directions.
};

// Warms up, then repeats `round` on all the workers together. Their rates are summed, and each
// percentile of the rounds' times, in microseconds, is the worst worker's.
template <typename Round>
Figures MeasureRounds(Client& client, const Trial& trial, RoundSize size, Round round) {
  Repeat(trial.seconds / 10, round);
  client.Gather({});
  const double cpu_before = client.CpuSeconds(trial);
  const Stopwatch watch;
  const Times times = Repeat(trial.seconds, round);
  // While one of several workers is between its rounds, the others have the servers to themselves.
  const double seconds = trial.setup.workers == 1 ? times.total : watch.seconds();
  const auto rounds = static_cast<double>(times.count);
  std::vector<double> own = {rounds, seconds, client.CpuSeconds(trial) - cpu_before};
  const size_t first_percentile = own.size();
  for (const Percentile& each : kPercentiles) own.push_back(Quantile(times.kept, each.fraction));

  Figures figures;
  double gigabytes = 0;
  for (const std::vector<double>& worker : client.Gather(own)) {
    figures["value"] += worker[0] * size.units / worker[1];
    gigabytes += worker[0] * size.bytes / 1e9;
    figures[kCpuKey] += worker[2];
    for (size_t i = 0; i < kPercentiles.size(); ++i) {
      double& worst = figures[kPercentiles[i].key];
      worst = std::max(worst, 1e6 * worker[first_percentile + i]);
    }
  }
  figures[kCpuKey] /= gigabytes;
  return figures;
}

}  // namespace gradwire::bench
