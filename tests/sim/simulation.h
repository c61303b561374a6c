// Time, chance and processes, on one thread and from one seed.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/vitals.h"
#include "rpc/endpoint.h"
#include "support/memory_disk.h"

namespace gradwire::sim {

// It gives the same numbers with any standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(Mix(seed)) {}

  uint64_t Next() { return Mix(state_ += 0x9e3779b97f4a7c15); }
  int Between(int least, int most) { return least + static_cast<int>(Next() % (most - least + 1)); }
  Duration UpTo(Duration most) { return Duration(Next() % (most.count() + 1)); }
  bool Chance(double probability) {
    return static_cast<double>(Next() >> 11) * 0x1p-53 < probability;
  }

 private:
  uint64_t state_;
};

// A test sets how much memory is free.
struct SimulatedMemory final : Memory {
  FreeMemory Free() const override { return free; }
  uint64_t Resident() const override { return UINT64_MAX - free.bytes; }
  void Trim() const override {}

  FreeMemory free;
};

class Process;

class Simulation final : public Clock {
 public:
  explicit Simulation(uint64_t seed) : random(seed) {}

  Time Now() const override { return now_; }
  Duration Wall() const override { return now_.time_since_epoch(); }
  void After(Duration wait, Task task) { events_.emplace(now_ + wait, std::move(task)); }
  // Returns false if `done` has not come true within `limit` of simulated time.
  bool RunUntil(const std::function<bool()>& done, Duration limit);
  // Only the loops of a process that has run, or that is roused, are asked when they are next due.
  // So an event must reach a loop through its transport, which calls this, or through Post.
  void Rouse(const net::Transport& transport);
  // Two runs that did anything differently have different digests.
  void Mark(uint64_t fact) { digest = Mix(digest + fact + now_.time_since_epoch().count()); }
  void Note(const std::string& line) const;

  Random random;
  MemoryDisk disk;
  uint64_t digest = 0;
  bool verbose = false;
  // If this is set, it gets every event, and processes log their vitals as real ones do.
  LogSink on_event;

 private:
  friend class Process;

  void Reschedule(Process& process);

  Time now_;
  std::multimap<Time, Task> events_;
  std::map<uint64_t, Process*> processes_;  // The key is Process::number_.
  uint64_t last_process_ = 0;
  std::map<const net::Transport*, uint64_t> owners_;
  std::set<std::pair<Time, uint64_t>> agenda_;  // Each process's next turn.
  std::vector<uint64_t> roused_;
};

// Destroying a Process simulates its crash.
class Process {
 public:
  Process(Simulation& simulation, std::string host, const std::string& name, NodeId id,
          Duration heartbeat_timeout = Config().heartbeat_timeout);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process();

  const std::string& host() const { return host_; }
  uint64_t incarnation() const { return identity_.incarnation; }
  Counters counters() const { return stats_.Read(); }
  // Stops the process's loops and background tasks for this long, as after SIGSTOP.
  void Pause(Duration length);
  // Nothing that the process sends from now on arrives.
  void Silence() { *alive_ = false; }
  // The process's background tasks do not end for this long.
  void HangDisk(Duration length) { disk_hung_until_ = simulation_.Now() + length; }
  // A write under `path` holds up the first loop for this long, as can happen to a scheduler.
  void HangInWrite(const std::string& path, Duration length);
  Logger& log() { return log_; }

  SimulatedMemory memory;

 protected:
  rpc::Endpoint& AddLoop(std::unique_ptr<net::Transport> transport);
  std::shared_ptr<const bool> alive() const { return alive_; }

  Simulation& simulation_;

 private:
  friend class Simulation;
  struct Thread {
    Thread(World& world, std::unique_ptr<net::Transport> transport, rpc::Identity identity)
        : loop(world.clock, std::move(transport)), endpoint(loop, world, identity) {}
    rpc::Loop loop;
    rpc::Endpoint endpoint;
  };

  // Runs `task` after `wait`, or when the process next runs, unless it has died by then.
  void RunLater(Duration wait, Task task, const Time& not_before);
  void CheckVitals();
  // When `loop` is next due, in the simulation's time.
  Time NextTurnOf(const rpc::Loop& loop) const;

  const uint64_t number_;
  const std::string host_;
  const rpc::Identity identity_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  const RunningClock clock_;
  Time last_turn_;
  Time paused_until_ = Time::min();
  Time disk_hung_until_ = Time::min();
  Time first_loop_hung_until_ = Time::min();
  Time next_turn_ = kNever;
  rpc::Loop* next_loop_ = nullptr;
  Logger log_;
  Stats stats_;
  DiskWatch disk_watch_;
  World world_;
  Vitals vitals_;
  std::list<Thread> threads_;
  std::list<Task> unfinished_;  // These tasks refer to the process, so they must die with it.
};

}  // namespace gradwire::sim
