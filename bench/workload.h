#pragma once

#include <string>
#include <vector>

#include "bench/system.h"
#include "bench/trial.h"

namespace gradwire::bench {

struct Workload {
  std::string name;
  std::string unit;
  Service service = Service::kEcho;
  size_t size = 0;  // Of a dense table; --rows sizes a sparse one.
  // Runs in the worker's process. It throws if the data that it moved is wrong.
  Figures (*run)(Client& client, const Trial& trial) = nullptr;
  std::string only_for;  // A system's name, or empty for all. Those for all run by default.
  bool kills_last_server = false;  // So it runs with at least two copies.
};

// The five that any system can run.
std::vector<Workload> TransferWorkloads();
// What Gradwire's tables cost in memory, checkpoints and failover.
std::vector<Workload> StorageWorkloads();

inline std::vector<Workload> AllWorkloads() {
  std::vector<Workload> all = TransferWorkloads();
  for (Workload& workload : StorageWorkloads()) all.push_back(std::move(workload));
  return all;
}

}  // namespace gradwire::bench
