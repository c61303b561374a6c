#pragma once

#include <memory>
#include <string>

#include "base/world.h"
#include "net/network.h"
#include "rpc/message.h"
#include "system/background_threads.h"
#include "system/fork_guard.h"

namespace gradwire::internal {

// The host of a job that runs wholly in one process. Its ports are only names.
inline constexpr std::string_view kInProcessHost = "local";

enum class Access : uint8_t {
  kFull,
  kRead,       // Callers show only the read-only secret, even if they have the whole one.
  kInProcess,  // There is no port, and so no secret.
};

// Reads the secret and starts ZeroMQ.
Result<std::shared_ptr<net::Network>> NewNetwork(const Config& config,
                                                 Access access = Access::kFull);
// Returns how many lanes a server with these settings runs.
int LaneCount(const Config& config);

// The real clock, disk, log and network of one node, or of a connection from outside a job.
struct Context {
  // `name` is what the log calls the node until it has a rank.
  Context(Config settings, std::string name, std::shared_ptr<net::Network> shared_network);

  const Config config;
  ForkGuard fork;
  std::shared_ptr<net::Network> network;
  rpc::Identity identity;
  const SystemClock system_clock;
  const RunningClock clock;  // Every deadline of the node is on this clock.
  const std::unique_ptr<Disk> disk = NewSystemDisk();
  const std::unique_ptr<Memory> memory = NewSystemMemory();
  Logger log;
  DiskWatch disk_watch{clock, log, config.heartbeat_timeout};
  Stats stats;
  BackgroundThreads background{*memory, 1};
  BackgroundThreads file_writers{*memory, 4};
  World world;
};

}  // namespace gradwire::internal
