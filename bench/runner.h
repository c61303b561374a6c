#pragma once

#include <functional>

#include "bench/system.h"
#include "bench/trial.h"
#include "bench/workload.h"

namespace gradwire::bench {

// Gives the trial a port, and a folder inside the one that it names. Throws if it fails.
Figures RunTrial(const System& system, Trial trial);

// What one process of a trial does. A server may serve until it is killed, and may still be
// starting when a worker calls it.
using Part = std::function<void(const Trial& trial, int rank)>;

// Forks the servers, unless `serve` is empty, and the workers. Returns whether none failed. No
// process outlives the call or the caller, which must have only one thread.
bool RunProcesses(Trial trial, const Part& serve, const Part& work);

// The same for a system of one worker and one server.
template <typename SystemClient, void (*Serve)(const Trial&)>
bool RunPair(const Trial& planned) {
  return RunProcesses(
      planned, [](const Trial& trial, int /*rank*/) { Serve(trial); },
      [](const Trial& trial, int /*rank*/) {
        SystemClient client(trial);
        Work(client, trial);
      });
}

}  // namespace gradwire::bench
