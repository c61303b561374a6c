#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/world.h"
#include "net/network.h"
#include "rpc/message.h"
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

// Begins tasks in order, on at most so many threads. A thread starts only when a task needs it.
class BackgroundThreads {
 public:
  explicit BackgroundThreads(size_t most) : most_(most) {}
  ~BackgroundThreads() { Join(); }
  void Add(Task task);
  // Waits for the tasks that are running, and drops all other tasks, those added later included.
  void Join();

 private:
  // Waits for a task. Returns an empty one once Join has been called.
  Task Next();

  const size_t most_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_ GW_GUARDED_BY(mutex_);
  bool joining_ GW_GUARDED_BY(mutex_) = false;
  size_t idle_ GW_GUARDED_BY(mutex_) = 0;
  std::vector<std::thread>
      threads_;  // Add starts them under the lock, and never once joining_ is set.
};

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
  BackgroundThreads background{1};
  BackgroundThreads file_writers{4};
  World world;
};

}  // namespace gradwire::internal
