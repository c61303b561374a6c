#pragma once

#include <map>
#include <memory>

#include "sim/worker.h"

namespace gradwire::sim {

// The processes of one job. Its hosts are "head", "s0", "s1" and so on, and "w0", "w1" and so on.
struct Job {
  // Each Start first kills the process that it replaces. StartScheduler fails if the disk does.
  Status StartScheduler();
  void StartServer(int rank);
  WorkerProcess& StartWorker(int rank);

  // Returns the scheduler's view, or an empty view while the scheduler is down.
  const cluster::View& view() const;
  bool over() const { return view().summary.phase > cluster::Phase::Running; }
  // Returns null if the server does not have that copy yet.
  ps::Replica* Find(const fb::Copy& copy, uint32_t partition) const;

  Simulation& simulation;
  Network& network;
  Config config;
  // Removing a process from these fields kills it.
  std::unique_ptr<SchedulerProcess> scheduler;
  std::map<int, std::unique_ptr<ServerProcess>> servers;
  std::map<int, std::unique_ptr<WorkerProcess>> workers;
};

}  // namespace gradwire::sim
