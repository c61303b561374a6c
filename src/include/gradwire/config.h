#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "gradwire/log.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

using Duration = std::chrono::nanoseconds;

// What a job does when a worker dies.
enum class WorkerLoss : uint8_t {
  kFail,  // End the job.
  kWait,  // Keep its place for `lost_timeout`, for a restart.
  kDrop,  // Go on without it.
};

// Which traffic between hosts may leave ZeroMQ for a plain TCP connection, which is faster.
enum class DirectLinks : uint8_t {
  kNone,
  kTables,  // Table calls and replication.
  kAll,     // Users' messages too.
};

// One node's settings. docs/settings.md lists each with its flag, variable and JSON key. Set fields
// by name, since a release may add some. A node keeps its own copy.
struct Config {
  // Reads `overrides` (setting name to value), then the variables of Gradwire and of the launchers
  // that it knows, then the file in GRADWIRE_CONFIG. Earlier sources win. The override
  // "config" names another file. An error names the setting and what it takes.
  static Result<Config> FromEnvironment(const std::map<std::string, std::string>& overrides = {});
  // As FromEnvironment, with the settings of the job that `gradwire run` is running in `job_dir`
  // after the overrides. Use it for an Admin or a Reader.
  static Result<Config> FromJobDir(const std::string& job_dir,
                                   std::map<std::string, std::string> overrides = {});
  // Names the first setting that is out of range or at odds with another. Uses no network.
  Status Validate() const;

  // Who this node is.
  Role role = Role::kWorker;
  std::optional<int> rank;  // The scheduler picks the lowest free one if unset.
  std::string node_id;      // A stable name: a node that returns with it gets its rank back.

  // The job. Every node must agree on these.
  std::string job = "default";
  std::string launch;     // Tells two launches of one job apart. Empty matches any.
  std::string scheduler;  // host:port. Empty when the environment describes no cluster.
  int workers = 1;        // How many of each must register before the job starts.
  int servers = 1;
  bool hosts_scheduler = false;  // This worker or server also runs the scheduler.

  // Tables. The scheduler's values hold for the job.
  int partitions = 64;
  int replicas = 1;  // Copies of each partition, the primary included.
  int worker_groups = 1;
  int server_groups = 1;
  int sync_freq = 1;  // Local updates between a server group's exchanges with a slice's master.

  // Placement; see topology.h. `run`, RunProcess and ClusterContext follow it.
  std::optional<int> process;  // Which process of the topology this is. Unset: just this node.
  int workers_per_process = 1;
  int servers_per_process = 1;
  bool separate_servers = true;  // Servers have processes of their own.
  std::string endpoints;         // host:port of each process, with commas between. May be empty.
  std::string workspace;

  // Network.
  std::string bind_host;       // Default: every interface, or loopback if `scheduler` is loopback.
  std::string advertise_host;  // Default: the address that this node reaches the scheduler from.
  int port = 0;                // The inbox; a server's lanes take the ports after it. 0: any.
  int lanes = 0;               // A server's table threads. 0: from the cores available.
  int io_threads = 0;          // ZeroMQ's threads. 0: from the cores available.
  bool share_memory = true;    // Nodes on one host exchange data through memory.
  uint64_t queue_bytes = uint64_t{64} << 20;  // Pending bytes past which a sender blocks.
  DirectLinks direct_links = DirectLinks::kTables;

  // Security.
  std::string secret_file;
  bool encrypt = false;
  bool insecure = false;

  // Time limits.
  Duration start_timeout = std::chrono::minutes(5);
  Duration message_timeout = std::chrono::seconds(30);
  Duration table_timeout = std::chrono::minutes(5);
  Duration heartbeat_timeout = std::chrono::seconds(10);
  Duration lost_timeout = std::chrono::minutes(5);  // For a silent node that nothing can replace.

  // Failure.
  WorkerLoss on_worker_loss = WorkerLoss::kFail;
  std::string recovery_path;   // The folder of the scheduler's state. Empty: it cannot restart.
  std::string checkpoint_dir;  // Where the scheduler saves on an interval and when a job is ended.
  Duration checkpoint_interval{};  // 0: never.
  int checkpoint_keep = 3;
  bool checkpoint_incremental = false;  // The scheduler's own saves write only what has changed.

  // Logs.
  std::string log_dir;  // One file a node. Empty: the program's glog, or else standard error.
  int verbosity = 0;    // 1 adds users' requests and steps, and 2 the library's own requests.
  int log_sample = 1;   // With `verbosity`, one request or step in this many is logged.
  uint64_t log_max_bytes = uint64_t{64} << 20;  // The size at which a log file is rotated.
  // Where the scheduler and the servers of the `gradwire` command serve HTTP. Port 0: nowhere.
  std::string http_host = "127.0.0.1";
  int http_port = 0;

  // Set in code only.
  LogSink log_sink;  // Also receives every event.
  // A blocked call invokes this ten times a second, on its own thread. True cancels the call.
  std::function<bool()> interrupted;
};

}  // namespace gradwire
