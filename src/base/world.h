#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "base/clock.h"
#include "base/disk.h"
#include "base/disk_watch.h"
#include "base/log.h"
#include "base/memory.h"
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

// The counts that a node keeps as it runs. Read gives the public ones.
struct Stats {
  Counter requests_sent, requests_received, bytes_sent, bytes_received, dropped_messages, retries,
      pending_calls, step, rows, table_bytes, resident_bytes;
  // A worker's calls of Step in this job, those of its rank's earlier processes included.
  Counter turns;
  // How many of the program's threads wait in the node, and 1 + the rank of a worker whose step a
  // table call waits for without a time limit, or 0. The scheduler finds deadlocks from the two.
  Counter blocked_threads, blocker;

  Counters Read() const {
    return {requests_sent.value(),
            requests_received.value(),
            bytes_sent.value(),
            bytes_received.value(),
            dropped_messages.value(),
            retries.value(),
            pending_calls.value(),
            step.value(),
            rows.value(),
            table_bytes.value(),
            resident_bytes.value()};
  }
};

// All that a node's state machines know of their surroundings, apart from their transport. The
// simulator passes its own.
struct World {
  // Runs `task`, which reads or writes under `path`, off the loops.
  void OnDisk(std::string path, Task task) const {
    in_background([work = disk_watch.Begin(std::move(path)), task = std::move(task)] { task(); });
  }

  const Clock& clock;
  Disk& disk;
  DiskWatch& disk_watch;
  const Memory& memory;
  Logger& log;
  Stats& stats;
  std::function<void(Task)> in_background;  // Runs tasks in order.
};

}  // namespace gradwire
