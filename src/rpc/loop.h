#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/world.h"
#include "net/transport.h"

namespace gradwire::rpc {

// Timers, tasks and a transport. It has no thread: a Driver or the simulator turns it. Whoever
// does so owns the loop and everything on it; only Post is for other threads.
class Loop {
 public:
  Loop(const Clock& clock, std::unique_ptr<net::Transport> transport)
      : clock_(clock), transport_(std::move(transport)) {}

  Time Now() const { return clock_.Now(); }
  net::Transport& transport() { return *transport_; }
  void SetReceiver(net::Receiver* receiver) { receiver_ = receiver; }

  void Post(Task task);
  // Runs `task` at the end of this turn, or in the next.
  void Defer(Task task) { deferred_.push_back(std::move(task)); }

  // Runs posted tasks, what has arrived, due timers and deferred tasks.
  void Turn();
  void RunDeferred();
  // When the next turn is due if nothing arrives.
  Time NextTurn() const;
  // How long a thread that waits for `time` may sleep before it looks at the clock again.
  Duration SleepBefore(Time time) const;

 private:
  friend class Timer;
  using TimerKey = std::pair<Time, uint64_t>;

  const Clock& clock_;
  const std::unique_ptr<net::Transport> transport_;
  net::Receiver* receiver_ = nullptr;
  std::map<TimerKey, Task> timers_;
  uint64_t last_timer_ = 0;

  std::atomic<bool> has_posted_ = false;
  std::mutex posted_mutex_;
  std::vector<Task> posted_;  // Guarded by posted_mutex_.
  std::vector<Task> deferred_;
};

// One pending task on a loop. Starting it again, or destroying it, cancels the task.
class Timer {
 public:
  explicit Timer(Loop& loop) : loop_(loop) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Cancel(); }

  void At(Time when, Task task);
  void After(Duration wait, Task task) { At(Later(loop_.Now(), wait), std::move(task)); }
  // Repeats, each time `interval` after the last run. The task must not destroy the timer.
  void Every(Duration interval, Task task);
  void Cancel();
  bool pending() const { return loop_.timers_.contains(key_); }

 private:
  Loop& loop_;
  Loop::TimerKey key_;
};

}  // namespace gradwire::rpc
