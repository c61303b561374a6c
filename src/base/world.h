#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>

#include "base/clock.h"
#include "base/disk.h"
#include "base/disk_watch.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/table_stats.h"
#include "gradwire/cluster.h"

namespace gradwire {

using Task = std::function<void()>;

// A count that any thread may change or read.
class Counter {
 public:
  void Add(int64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void Set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

// A count that any thread may read, and that only the owner of one loop changes. That needs no
// locked instruction, several of which would be a good part of what a call costs.
class LoopCounter {
 public:
  void Add(int64_t amount = 1) { value_.store(value() + amount, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

// What one loop has sent and received. Each has a cache line to itself.
struct alignas(64) Traffic {
  LoopCounter requests_sent, requests_received, bytes_sent, bytes_received, pending_calls;
};

// The counts that a node keeps as it runs. Read gives the public ones.
struct Stats {
  // A loop calls this before any other thread reads the counts.
  Traffic& AddTraffic() { return traffic.emplace_back(); }
  Counters Read() const;

  std::list<Traffic> traffic;
  Counter dropped_messages, retries, step, rows, table_bytes, resident_bytes;
  // A worker's calls of Step in this job, those of its rank's earlier processes included.
  Counter turns;
  // How many of the program's threads wait in the node, and 1 + the rank of a worker whose step a
  // table call waits for without a time limit, or 0. The scheduler finds deadlocks from the two.
  Counter blocked_threads, blocker;
  Counter leaving;  // 1 once the node has been told to stop, after which it may soon be killed.
  TableStats tables;
};

// All that a node's state machines know of their surroundings, apart from their transport. The
// simulator passes its own.
struct World {
  // Runs `task`, which reads or writes under `path`, off the loops.
  void OnDisk(std::string path, Task task) const {
    in_background(Watched(std::move(path), std::move(task)));
  }
  // As OnDisk, for tasks that may overlap, so that one can compute while another waits for the
  // disk.
  void OnDiskInAnyOrder(std::string path, Task task) const {
    in_parallel(Watched(std::move(path), std::move(task)));
  }
  Task Watched(std::string path, Task task) const {
    return [work = disk_watch.Begin(std::move(path)), task = std::move(task)] { task(); };
  }

  const Clock& clock;
  Disk& disk;
  DiskWatch& disk_watch;
  const Memory& memory;
  Logger& log;
  Stats& stats;
  std::function<void(Task)> in_background;  // Runs tasks in order.
  std::function<void(Task)> in_parallel;
};

}  // namespace gradwire
