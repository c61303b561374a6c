#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/world.h"
#include "net/transport.h"
#include "rpc/alarm.h"

namespace gradwire::rpc {

// Timers, tasks and a transport. A loop has no thread: a Driver or the simulator turns it. Only the
// loop's owner may use the loop and the objects on it, but any thread may call Now and Post.
class Loop {
 public:
  Loop(const Clock& clock, std::unique_ptr<net::Transport> transport)
      : clock_(clock), transport_(std::move(transport)) {}

  Time Now() const { return clock_.Now(); }
  net::Transport& transport() { return *transport_; }
  Alarms& alarms() { return alarms_; }
  void SetReceiver(net::Receiver* receiver) { receiver_ = receiver; }
  // Aborts if the loop has a Driver that has not joined, and this thread does not hold its lock.
  void AssertOwner() const {
    if (!OwnedHere() && driven_) AbortForWrongThread();
  }

  void Post(Task task);
  // Runs `task` at the end of this turn, or in the next turn if none is under way.
  void Defer(Task task);
  // Runs posted tasks, delivers the messages that have come, and runs timers and deferred tasks.
  void Turn();
  void RunDeferred();
  // Returns when the next turn is due if no message arrives first.
  Time NextTurn() const;
  // Returns how long a thread that waits for `time` may sleep before it reads the clock again.
  Duration SleepBefore(Time time) const;

 private:
  friend class Driver;

  // This is one instruction, where pthread_self or a thread_local would cost a call.
  static const void* ThisThread() { return __builtin_thread_pointer(); }
  bool OwnedHere() const { return owner_.load(std::memory_order_relaxed) == ThisThread(); }
  void SetOwner(const void* thread) { owner_.store(thread, std::memory_order_relaxed); }
  [[noreturn, gnu::cold]] static void AbortForWrongThread();

  const Clock& clock_;
  const std::unique_ptr<net::Transport> transport_;
  net::Receiver* receiver_ = nullptr;
  Alarms alarms_;
  std::vector<Task> deferred_;
  std::atomic<const void*> owner_ = nullptr;  // The thread that holds the Driver's lock, or null.
  std::atomic<bool> driven_ = false;          // Set from the Driver's start until it has joined.

  std::atomic<bool> has_posted_ = false;  // Lets a turn skip the lock while posted_ is empty.
  Mutex posted_mutex_;
  std::vector<Task> posted_ GW_GUARDED_BY(posted_mutex_);
};

// One pending task on a loop. Starting the timer again, or destroying it, cancels the task.
class Timer final : private Alarm {
 public:
  explicit Timer(Loop& loop) : loop_(loop) {}
  // Only a timer that is not pending may be moved.
  Timer(Timer&&) = default;
  ~Timer() override { Cancel(); }

  void At(Time when, Task task);
  void After(Duration wait, Task task) { At(Later(loop_.Now(), wait), std::move(task)); }
  // Repeats `task`, each time `interval` after its last start. It must not destroy the timer.
  void Every(Duration interval, Task task);
  void Cancel() {
    if (!armed()) return;
    loop_.AssertOwner();
    loop_.alarms().Disarm(*this);
    task_ = nullptr;
  }
  bool pending() const { return armed(); }

 private:
  void OnDue() override { std::exchange(task_, {})(); }

  Loop& loop_;
  Task task_;
};

}  // namespace gradwire::rpc
