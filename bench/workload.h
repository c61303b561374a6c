#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/client.h"
#include "bench/trial.h"

namespace gradwire::bench {

// Measures once, on every worker at the same time. It throws if the data that it moved is wrong.
using Measurement = std::function<Figures()>;

inline constexpr size_t kUsualRows = size_t{1} << 22;

struct Workload {
  std::string name;
  std::string unit;
  Service service = Service::kEcho;
  // Sets up what the measurement needs. Both arguments must outlive it.
  Measurement (*prepare)(Client& client, const Trial& trial) = nullptr;
  std::vector<size_t> sizes;      // In bytes, or in rows for a sparse table.
  bool takes_sizes = false;       // Whether --sizes replaces them.
  bool storage = false;           // Only for Gradwire, with one worker, and measured only once.
  bool changes_servers = false;   // So it runs with at least two copies, and a server more.
  std::string optimizer = "sgd";  // Unless --optimizer names others.
};

// Those that any system can run.
std::vector<Workload> TransferWorkloads();
// What Gradwire's tables cost in memory, checkpoints and failover.
std::vector<Workload> StorageWorkloads();
Figures Failover(Client& client, const Trial& trial);

inline std::vector<Workload> AllWorkloads() {
  std::vector<Workload> all = TransferWorkloads();
  for (Workload& workload : StorageWorkloads()) all.push_back(std::move(workload));
  return all;
}

inline Workload FindWorkload(const std::string& name) {
  for (Workload& workload : AllWorkloads()) {
    if (workload.name == name) return std::move(workload);
  }
  throw std::invalid_argument("there is no workload called " + name);
}

// All that a worker's process does in a trial.
inline void Work(Client& client, const Trial& trial) {
  const Figures figures = FindWorkload(trial.workload).prepare(client, trial)();
  if (client.rank() == 0) WriteFigures(trial, figures);
}

}  // namespace gradwire::bench
