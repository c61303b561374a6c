#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace gradwire::bench {

// The command line. docs/bench.md describes each flag.
struct Options {
  std::vector<std::string> systems = {"gradwire", "zeromq", "socket"};
  std::vector<std::string> workloads;
  std::vector<std::string> transports = {"tcp"};
  std::vector<size_t> sizes;
  std::vector<size_t> rows;  // This and `optimizers` are empty to take each workload's own.
  std::vector<uint32_t> dims = {kRowFloats};
  std::vector<std::string> optimizers;
  std::vector<std::string> storages = {"float32"};
  std::vector<double> zipf = {0};
  std::vector<int> workers = {1};
  std::vector<int> servers = {1};
  std::vector<int> lanes = {0};
  std::vector<int> replicas = {1};
  bool encrypt = false;
  int repeats = 5;
  double seconds = 1.5;
  std::string python;
  std::string folder;
  std::string chart;
  bool json = false;
};

// Not a Workload, since it has a result for each pair of a worker and a server.
inline constexpr const char* kLinks = "links";

// Each prints a workload's results as soon as it has them, and throws on the first failure.

// Starts processes of its own on this host, for each trial.
void RunOnThisHost(const Options& options);
// Is a part of the job that the environment describes, and measures that.
void RunInJob(const Options& options);

}  // namespace gradwire::bench
