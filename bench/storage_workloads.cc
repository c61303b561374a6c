#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "bench/gradwire_client.h"
#include "bench/row_load.h"
#include "bench/timing.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

GradwireClient& AsGradwire(Client& client) { return dynamic_cast<GradwireClient&>(client); }

double ResidentBytes(const std::vector<pid_t>& processes) {
  double pages = 0;
  for (const pid_t pid : processes) {
    double mapped = 0;
    double resident = 0;
    if (!(std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> mapped >> resident)) {
      throw std::runtime_error("cannot read a server's memory use from /proc");
    }
    pages += resident;
  }
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

double Gigabytes(const std::string& folder) {
  uintmax_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return static_cast<double>(bytes) / 1e9;
}

// Beyond the values: by the kernel's count, and by the table's own.
Figures RowBytes(Client& client, const Trial& trial) {
  const double before = ResidentBytes(trial.server_pids);
  RowLoad load(client, trial);
  const double grown = (ResidentBytes(trial.server_pids) - before) / trial.setup.replicas;
  load.Check();
  uint64_t counted = 0;
  for (const TableUsage& usage : *AsGradwire(client).sparse().Usage()) counted += usage.bytes;
  const auto overhead = [&](double bytes) {
    return bytes / static_cast<double>(trial.size) - kRowFloats * sizeof(float);
  };
  return {{"value", overhead(grown)}, {"counted", overhead(static_cast<double>(counted))}};
}

// Saves, changes the table, and restores it. Returns the speed of the save or of the restore.
template <bool Restores>
Figures Checkpoint(Client& client, const Trial& trial) {
  Node& node = AsGradwire(client).node();
  const std::string folder = trial.folder + "/checkpoint";
  RowLoad saved(client, trial);
  const double save = SecondsFor([&] { node.Save(folder).ThrowIfError(); });
  RowLoad(saved).Step();
  const double restore = SecondsFor([&] { node.Restore(folder).status().ThrowIfError(); });
  saved.Check();
  return {{"value", Gigabytes(folder) / (Restores ? restore : save)}};
}

// The longest step, from the moment that a server is killed.
Figures Failover(Client& client, const Trial& trial) {
  RowLoad load(client, trial);
  const Times calm = Repeat(trial.seconds / 4, [&] { return load.Step(); });
  // The first server also hosts the scheduler.
  if (kill(trial.server_pids.back(), SIGKILL) != 0)
    throw std::runtime_error("cannot kill a server");
  double longest = 0;
  Repeat(trial.seconds, [&] { return longest = std::max(longest, load.Step()); });
  load.Check();
  return {{"value", 1e3 * longest}, {"usual", 1e3 * Quantile(calm.kept, 0.5)}};
}

template <Figures (*Run)(Client&, const Trial&)>
Workload Storage(const char* name, const char* unit, bool kills_last_server = false) {
  return {.name = name,
          .unit = unit,
          .service = Service::kSparse,
          .prepare = [](Client& client, const Trial& trial) -> Measurement {
            return [&] { return Run(client, trial); };
          },
          .storage = true,
          .kills_last_server = kills_last_server};
}

}  // namespace

std::vector<Workload> StorageWorkloads() {
  return {Storage<RowBytes>("row-bytes", "bytes/row"), Storage<Checkpoint<false>>("save", "GB/s"),
          Storage<Checkpoint<true>>("restore", "GB/s"), Storage<Failover>("failover", "ms", true)};
}

}  // namespace gradwire::bench
