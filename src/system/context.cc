#include "system/context.h"

#include <algorithm>

#include "base/cores.h"
#include "base/hash.h"
#include "base/log_output.h"
#include "base/standard_error.h"
#include "cluster/scheduler_client.h"
#include "net/secret.h"

namespace gradwire::internal {
namespace {

// A lane and its I/O thread each want a core, and so do the workers that may share the host.
int DefaultThreads() { return std::clamp(AvailableCores() / 4, 1, 8); }

LogSink SinkFor(const Config& config) {
  return [output = NewLogOutput(config.log_dir, config.log_max_bytes),
          extra = config.log_sink](const LogEvent& event) {
    output(event);
    try {
      if (extra) extra(event);
    } catch (...) {
      output({LogLevel::kError, event.node, "callback_threw", {{"cause", ExceptionText()}}});
    }
  };
}

}  // namespace

Result<std::shared_ptr<net::Network>> NewNetwork(const Config& config, Access access) {
  const bool in_process = access == Access::kInProcess;
  net::NetworkOptions options{
      .io_threads = config.io_threads > 0 ? config.io_threads : DefaultThreads(),
      .encrypt = config.encrypt,
      .share_memory = config.share_memory,
      .in_process = in_process};
  ReserveStandardStreams();
  if (!in_process && !(config.secret_file.empty() && config.insecure)) {
    GW_ASSIGN(const auto path, net::GivenOrOwnSecretFile(config.secret_file));
    GW_ASSIGN(const auto secret, net::Secret::FromFile(*NewSystemDisk(), path));
    if (secret.read_only() && access != Access::kRead) {
      return Fail(Code::kPermissionDenied, path,
                  " is a read-only secret, which can only attach a reader; give the job's own");
    }
    options.secret = access == Access::kRead ? secret.ReadOnly() : secret;
  }
  return net::Network::Create(options);
}

int LaneCount(const Config& config) { return config.lanes > 0 ? config.lanes : DefaultThreads(); }

Context::Context(Config settings, std::string name, std::shared_ptr<net::Network> shared_network)
    : config(std::move(settings)),
      network(std::move(shared_network)),
      identity{HashBytes(config.job) | 1,
               {config.role, config.role == Role::kScheduler ? 0 : config.rank.value_or(0)},
               net::RandomId()},
      clock(system_clock, cluster::LongestStall(config.heartbeat_timeout)),
      log(clock, std::move(name), config.verbosity, SinkFor(config)),
      world{clock,
            *disk,
            disk_watch,
            *memory,
            log,
            stats,
            [this](Task task) { background.Add(std::move(task)); },
            [this](Task task) { file_writers.Add(std::move(task)); }} {
  log.SetVerbosity(config.verbosity, std::max(config.log_sample, 1));
}

}  // namespace gradwire::internal
