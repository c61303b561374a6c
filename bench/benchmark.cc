#include "bench/benchmark.h"

#include <algorithm>
#include <iostream>
#include <set>
#include <stdexcept>

#include "bench/results.h"
#include "bench/runner.h"

namespace gradwire::bench {
namespace {

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// A system with one choice of transport and copies.
struct Contender {
  System system;
  Trial trial;
};

std::vector<Contender> ContendersFor(const Workload& workload, const Options& options) {
  std::vector<Contender> contenders;
  for (const System& system : AllSystems()) {
    if (!Lists(options.systems, system.name)) continue;
    if (!workload.only_for.empty() && workload.only_for != system.name) continue;
    // A system that has none of the transports asked for is still compared, over its first.
    std::vector<std::string> transports = system.transports;
    std::erase_if(transports, [&](const auto& name) { return !Lists(options.transports, name); });
    if (transports.empty()) transports.push_back(system.transports.front());
    std::set<int> copies;
    for (const int asked : options.replicas) {
      copies.insert(system.replicates ? std::max(asked, workload.kills_last_server ? 2 : 1) : 1);
    }
    const size_t size = workload.service == Service::kSparse ? options.rows : workload.size;
    for (const std::string& transport : transports) {
      for (const int replicas : copies) {
        contenders.push_back({system,
                              {.service = workload.service,
                               .size = size,
                               .seconds = options.seconds,
                               .transport = transport,
                               .replicas = replicas,
                               .folder = options.folder}});
      }
    }
  }
  if (contenders.empty()) {
    throw std::invalid_argument(workload.name + " needs " + workload.only_for + " in --systems");
  }
  return contenders;
}

// The contenders take turns, so that a change in the machine's speed reaches them all.
std::vector<Series> Measure(const Workload& workload, const std::vector<Contender>& contenders,
                            int repeats) {
  std::vector<Series> all;
  all.reserve(contenders.size());
  for (const auto& [system, trial] : contenders) {
    all.push_back({workload.name, workload.unit, system.name, trial.transport, trial.replicas});
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      all[i].repeats.push_back(RunTrial(contenders[i].system, workload, contenders[i].trial));
    }
  }
  return all;
}

}  // namespace

void RunBenchmark(const Options& options) {
  std::vector<std::pair<Workload, std::vector<Contender>>> plan;
  for (const Workload& workload : AllWorkloads()) {
    if (Lists(options.workloads, workload.name)) {
      plan.emplace_back(workload, ContendersFor(workload, options));
    }
  }
  if (!options.json) PrintTableHeading(std::cout);
  for (const auto& [workload, contenders] : plan) {
    const std::vector<Series> all = Measure(workload, contenders, options.repeats);
    options.json ? PrintJsonLines(all, std::cout) : PrintTableRows(all, std::cout);
  }
}

}  // namespace gradwire::bench
