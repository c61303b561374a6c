#include <algorithm>
#include <iostream>

#include "bench/options.h"
#include "bench/plan.h"
#include "bench/report.h"
#include "bench/runner.h"

namespace gradwire::bench {

void RunOnThisHost(const Options& options) {
  const std::vector<System> systems = AllSystems(options.python);
  std::vector<Comparison> plan;
  for (const std::string& name : options.workloads) {
    if (name == kLinks) {
      throw std::invalid_argument(
          "links measures a job: start it with `gradwire run` or `gradwire exec`");
    }
    const Workload workload = FindWorkload(name);
    plan.push_back(PlanComparison(workload, PlanSetups(workload, systems, options), options));
  }
  if (std::ranges::count(options.systems, "all") > 0) {
    for (const System& system : systems) {
      if (system.missing.empty()) continue;
      std::cerr << "gradwire-bench: to measure " + system.name + " too, " + system.missing + "\n";
    }
  }

  Report report(plan, options, std::cout);
  for (Comparison& comparison : plan) {
    // The series take turns, so that a change in the machine's speed reaches them all.
    for (int repeat = 0; repeat < options.repeats; ++repeat) {
      for (Series& series : comparison) {
        const auto system = std::ranges::find(systems, series.trial.setup.system, &System::name);
        series.repeats.push_back(RunTrial(*system, series.trial));
      }
    }
    report.Add(comparison);
  }
}

}  // namespace gradwire::bench
