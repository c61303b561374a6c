#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <stdexcept>

#include "bench/children.h"
#include "bench/gradwire_client.h"
#include "bench/process_memory.h"
#include "bench/row_load.h"
#include "bench/timing.h"
#include "bench/workload.h"
#include "gradwire/reader.h"

namespace gradwire::bench {
namespace {

GradwireClient& AsGradwire(Client& client) { return dynamic_cast<GradwireClient&>(client); }

double ServersBytes(const Trial& trial) {
  double bytes = 0;
  for (const pid_t pid : trial.server_pids) bytes += ResidentBytes(pid);
  if (bytes == 0) throw std::runtime_error("cannot read a server's memory use from /proc");
  return bytes;
}

// What `dd bs=1M conv=fsync` does, less its reading. Returns GB/s.
double PlainWriteSpeed(const std::string& path, double gigabytes) {
  const std::vector<char> zeros(1 << 20);
  const auto blocks =
      static_cast<size_t>(std::ceil(gigabytes * 1e9 / static_cast<double>(zeros.size())));
  const double seconds = SecondsFor([&] {
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = file >= 0;
    for (size_t block = 0; written && block < blocks; ++block)
      written = write(file, zeros.data(), zeros.size()) == std::ssize(zeros);
    if (!written || fsync(file) != 0 || close(file) != 0) ThrowErrno("cannot write " + path);
  });
  std::filesystem::remove(path);
  return static_cast<double>(blocks * zeros.size()) / 1e9 / seconds;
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
  const double before = ServersBytes(trial);
  RowLoad load(client, trial);
  const double grown = (ServersBytes(trial) - before) / trial.setup.replicas;
  load.Check();
  uint64_t counted = 0;
  for (const TableUsage& usage : *AsGradwire(client).sparse().Usage()) counted += usage.bytes;
  const auto rows = static_cast<double>(trial.size);
  const RowKind& kind = trial.setup.rows;
  const double values = kind.dim * (kind.storage == "float32" ? 4.0 : 2.0);
  return {{"value", grown / rows - values},
          {"counted", static_cast<double>(counted) / rows - values},
          {"with_values", grown / rows}};
}

// Saves, changes the table, and restores it. Returns the speed of the save or of the restore.
template <bool Restores>
Figures Checkpoint(Client& client, const Trial& trial) {
  Node& node = AsGradwire(client).node();
  const std::string folder = trial.folder + "/checkpoint";
  RowLoad saved(client, trial);
  const auto save = [&] { node.Save(folder, {}, nullptr, SaveMode::kWhole).ThrowIfError(); };
  // Memory and blocks that were never used are slower, which would count against whoever is first.
  save();
  const double gigabytes = Gigabytes(folder);
  std::filesystem::remove_all(folder);
  double plain = 0;
  for (int turn = 0; !Restores && turn < 3; ++turn)
    plain = std::max(plain, PlainWriteSpeed(trial.folder + "/plain", gigabytes));
  const double saving = gigabytes / SecondsFor(save);
  RowLoad(saved).Step();
  const double restore = SecondsFor([&] { node.Restore(folder).status().ThrowIfError(); });
  saved.Check();
  if (Restores) return {{"value", gigabytes / restore}};
  return {{"value", saving}, {"dd", plain}, {"ratio_to_dd", saving / plain}};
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
  std::vector<float> rows(kRowsPerStep * trial.setup.rows.dim);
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

template <Figures (*Run)(Client&, const Trial&)>
Workload Storage(const char* name, const char* unit) {
  return {.name = name,
          .unit = unit,
          .service = Service::kSparse,
          .prepare = [](Client& client, const Trial& trial) -> Measurement {
            return [&] { return Run(client, trial); };
          },
          .sizes = {kUsualRows},
          .storage = true};
}

}  // namespace

std::vector<Workload> StorageWorkloads() {
  Workload failover = Storage<Failover>("failover", "ms");
  failover.sizes = {15'000'000};
  failover.changes_servers = true;
  failover.optimizer = "adam";
  return {Storage<RowBytes>("row-bytes", "bytes/row"),
          Storage<Checkpoint<false>>("save", "GB/s"),
          Storage<Checkpoint<true>>("restore", "GB/s"),
          Storage<Incremental>("incremental", "%"),
          Storage<Tracking>("tracking", "%"),
          Storage<CheckpointPull>("checkpoint-pull", "rows/s"),
          failover};
}

}  // namespace gradwire::bench
