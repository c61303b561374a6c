// What a node or an operator can learn about a job.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/node_id.h"

namespace gradwire {

enum class NodeState : uint8_t { kStarting, kReady, kFinished };

enum class ClusterState : uint8_t {
  kStarting,  // Not every node has registered.
  kReady,
  kNodeTimeout,        // A node is silent, or the job is waiting for its restart.
  kScaling,            // Partitions are being copied or moved.
  kSchedulerRecovery,  // The scheduler is away.
  kExit,               // The job has ended, well or badly.
};

enum class EventKind : uint8_t {
  kNodeTimeout,  // `node` went silent or died.
  kSchedulerTimeout,
  kScalingBegun,  // `node` joined or is leaving.
  kScalingDone,
  kCheckpoint,  // `name` is the folder that was committed.
  kUser,        // From BroadcastEvent on `node`.
};

// Names such as "ready" and "node_timeout", as Python and the command give them.
std::string_view ToString(NodeState state);
std::string_view ToString(ClusterState state);
std::string_view ToString(EventKind kind);

struct Event {
  EventKind kind = EventKind::kUser;
  NodeId node;
  std::string name;
  Buffer payload;
};

// A node's totals since it was created, and what it holds now.
struct Counters {
  uint64_t requests_sent = 0;
  uint64_t requests_received = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t dropped_messages = 0;  // Malformed, or from another job.
  uint64_t retries = 0;
  uint64_t pending_calls = 0;
  uint64_t step = 0;            // Workers only.
  uint64_t rows = 0;            // Servers only, backups included.
  uint64_t table_bytes = 0;     // Servers only, backups included.
  uint64_t resident_bytes = 0;  // The memory of the node's whole process.
};

// One copy of a table, as of the servers' last heartbeats.
struct TableCounters {
  friend bool operator==(const TableCounters&, const TableCounters&) = default;

  std::string name;
  uint64_t rows = 0;  // A dense table counts its chunks.
  uint64_t bytes = 0;
  uint64_t admissions = 0;  // Sparse rows that writes have created.
  uint64_t evictions = 0;   // Sparse rows that a cap or expiry has erased.
};

struct NodeInfo {
  NodeId id;
  std::string host;
  std::string address;  // host:port of its inbox, or for the scheduler, the `scheduler` setting.
  int64_t pid = 0;
  bool alive = false;
  // "alive", "silent", "draining", "finished", "awaited", "left" or "dead".
  std::string state;
  int primaries = 0;  // How many partitions it is the primary of.
  int backups = 0;    // How many other partitions it has a whole copy of.
  Counters counters;  // As of its last heartbeat.
  std::string waiting_for;
  bool finished = false;  // It has called Finish, or left as a worker. Its process may have gone.
};

struct JobStatus {
  ClusterState state = ClusterState::kStarting;
  std::string failure;          // Why the job is ending, if badly.
  std::vector<NodeInfo> nodes;  // The scheduler, then servers and workers by rank.
  std::string last_checkpoint;
  std::vector<TableCounters> tables;  // By name.
};

}  // namespace gradwire
