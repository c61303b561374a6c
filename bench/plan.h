#pragma once

#include <string>
#include <vector>

#include "bench/options.h"
#include "bench/system.h"
#include "bench/trial.h"
#include "bench/workload.h"

namespace gradwire::bench {

// The repeats of one trial.
struct Series {
  Trial trial;
  std::string unit;
  std::vector<Figures> repeats;
};

// All that is compared on one workload.
using Comparison = std::vector<Series>;

// Each of `setups` at each size and popularity that the options ask for.
Comparison PlanComparison(const Workload& workload, const std::vector<Setup>& setups,
                          const Options& options);

// Every combination that the options ask for and the systems can do. Throws if there is none, or if
// a system that is named is not installed.
std::vector<Setup> PlanSetups(const Workload& workload, const std::vector<System>& systems,
                              const Options& options);

}  // namespace gradwire::bench
