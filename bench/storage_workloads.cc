#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "bench/gradwire_client.h"
#include "bench/row_load.h"
#include "bench/timing.h"
#include "bench/workload.h"
#include "gradwire/reader.h"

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

// The time of an incremental save once a hundredth of the rows have changed, in percent of that of
// the whole save before it.
Figures Incremental(Client& client, const Trial& trial) {
  Node& node = AsGradwire(client).node();
  const std::string folder = trial.folder + "/checkpoint";
  RowLoad saved(client, trial);
  const auto save = [&](SaveMode mode) {
    std::string checkpoint;
    const double seconds =
        SecondsFor([&] { node.Save(folder, {}, &checkpoint, mode).ThrowIfError(); });
    return std::pair(seconds, Gigabytes(checkpoint));
  };
  const auto [whole_seconds, whole_size] = save(SaveMode::kWhole);
  // Some draws repeat a row. This many uniform ones leave 99% of the rows alone.
  const auto draws = static_cast<size_t>(-std::log(0.99) * static_cast<double>(trial.size));
  for (size_t drawn = 0; drawn <= draws; drawn += kRowsPerStep) saved.Step();
  const auto [seconds, size] = save(SaveMode::kIncremental);
  RowLoad(saved).Step();
  node.Restore(folder).status().ThrowIfError();
  saved.Check();
  return {{"value", 100 * seconds / whole_seconds},
          {"percent_of_bytes", 100 * size / whole_size},
          {"ms", 1e3 * seconds},
          {"whole_ms", 1e3 * whole_seconds}};
}

double RowsPerSecond(const Times& times) {
  return static_cast<double>(times.count * kRowsPerStep) / times.total;
}

double SparseRate(RowLoad& load, double seconds) {
  Repeat(seconds / 10, [&] { return load.Step(); });
  return RowsPerSecond(Repeat(seconds, [&] { return load.Step(); }));
}

// How much of its rate `sparse` loses once changes are tracked, which begins at the first save.
Figures Tracking(Client& client, const Trial& trial) {
  RowLoad load(client, trial);
  const double untracked = SparseRate(load, trial.seconds / 2);
  AsGradwire(client).node().Save(trial.folder + "/checkpoint").ThrowIfError();
  const double tracked = SparseRate(load, trial.seconds / 2);
  load.Check();
  return {{"value", 100 * (1 - tracked / untracked)}, {"sparse", untracked}};
}

// Pulls from a checkpoint what a step pulls from the servers.
Figures CheckpointPull(Client& client, const Trial& trial) {
  const std::string folder = trial.folder + "/checkpoint";
  RowLoad load(client, trial);
  const double sparse = SparseRate(load, trial.seconds);
  load.Check();
  AsGradwire(client).node().Save(folder).ThrowIfError();
  const Reader reader = Reader::OpenCheckpoint(folder).value();
  const ReaderTable table = reader.Table(reader.Tables()->at(0).name).value();

  const RowChooser chooser(trial.size, trial.zipf);
  std::vector<uint64_t> keys(kRowsPerStep);
  std::vector<float> rows(kRowsPerStep * kRowFloats);
  uint64_t drawn = 0;
  const Times pulls = Repeat(trial.seconds, [&] {
    for (uint64_t& key : keys) key = Scramble(chooser(drawn++));
    return SecondsFor([&] { table.Pull(keys, rows).ThrowIfError(); });
  });
  std::vector<float> served(rows.size());
  client.PullRows(keys, served);
  if (rows != served) throw std::runtime_error("the checkpoint's rows are not the servers'");
  return {{"value", RowsPerSecond(pulls)}, {"sparse", sparse}};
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
  return {Storage<RowBytes>("row-bytes", "bytes/row"),
          Storage<Checkpoint<false>>("save", "GB/s"),
          Storage<Checkpoint<true>>("restore", "GB/s"),
          Storage<Incremental>("incremental", "%"),
          Storage<Tracking>("tracking", "%"),
          Storage<CheckpointPull>("checkpoint-pull", "rows/s"),
          Storage<Failover>("failover", "ms", true)};
}

}  // namespace gradwire::bench
