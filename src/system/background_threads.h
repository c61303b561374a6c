#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/world.h"

namespace gradwire::internal {

// Begins tasks in order, on at most so many threads. A thread starts only when a task needs it.
// Every thread but the first only adds speed, so those are left out while memory is short.
class BackgroundThreads {
 public:
  BackgroundThreads(const Memory& memory, size_t most) : memory_(memory), most_(most) {}
  ~BackgroundThreads() { Join(); }

  // Starts the first thread now, for tasks that must run even when no thread can be started.
  Status StartEarly();
  void Add(Task task);
  // Waits for the tasks that are running, and drops all other tasks, those added later included.
  void Join();

 private:
  void StartThread() GW_REQUIRES(mutex_);
  bool HasRoomForAll() const;
  // Waits for a task. Returns an empty one once Join has been called.
  Task Next();

  const Memory& memory_;
  const size_t most_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_ GW_GUARDED_BY(mutex_);
  bool joining_ GW_GUARDED_BY(mutex_) = false;
  size_t idle_ GW_GUARDED_BY(mutex_) = 0;
  // Threads are added under the lock, and never once joining_ is set.
  std::vector<std::thread> threads_;
};

}  // namespace gradwire::internal
