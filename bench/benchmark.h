#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace gradwire::bench {

// The command line. docs/performance.md describes each flag.
struct Options {
  std::vector<std::string> systems;
  std::vector<std::string> workloads;
  std::vector<std::string> transports = {"tcp"};
  std::vector<int> replicas = {1};
  int repeats = 5;
  double seconds = 1.5;
  size_t rows = size_t{1} << 22;
  std::string folder;
  bool json = false;
};

// Prints each workload's results as soon as it has them. Throws on the first failure.
void RunBenchmark(const Options& options);

}  // namespace gradwire::bench
