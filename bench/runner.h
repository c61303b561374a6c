#pragma once

#include "bench/system.h"
#include "bench/trial.h"
#include "bench/workload.h"

namespace gradwire::bench {

// Forks the servers and the worker, and returns the worker's figures. It fills in the trial's port
// and servers, and makes its folder inside the one given. No process outlives the call or the
// caller, which must have only one thread. Throws if any of them fails.
Figures RunTrial(const System& system, const Workload& workload, Trial trial);

}  // namespace gradwire::bench
