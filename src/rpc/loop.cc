#include "rpc/loop.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace gradwire::rpc {

void Loop::AbortForWrongThread() {
  std::fputs("gradwire: bug: a thread used a loop without holding its driver's lock\n", stderr);
  std::abort();
}

void Loop::Post(Task task) {
  const MutexLock lock(posted_mutex_);
  posted_.push_back(std::move(task));
  if (!has_posted_.exchange(true)) transport_->Wake();
}

void Loop::Defer(Task task) {
  AssertOwner();
  deferred_.push_back(std::move(task));
}

void Loop::Turn() {
  AssertOwner();
  if (has_posted_.load(std::memory_order_acquire)) {
    std::vector<Task> posted;
    {
      const MutexLock lock(posted_mutex_);
      posted.swap(posted_);
      has_posted_ = false;
    }
    for (const Task& task : posted) task();
  }
  if (receiver_ != nullptr) transport_->Poll(*receiver_);
  alarms_.RunDue(Now());
  RunDeferred();
}

void Loop::RunDeferred() {
  // A task may defer more tasks, which would invalidate an iterator.
  for (size_t next = 0; next < deferred_.size();) std::exchange(deferred_[next++], {})();
  deferred_.clear();
}

Time Loop::NextTurn() const {
  if (!deferred_.empty() || transport_->busy() || has_posted_) return Time::min();
  return alarms_.next();
}

Duration Loop::SleepBefore(Time time) const {
  const Time now = Now();
  return std::min(std::max(time, now) - now, clock_.LongestSleep());
}

void Timer::At(Time when, Task task) {
  loop_.AssertOwner();
  Cancel();
  if (when == kNever) return;
  task_ = std::move(task);
  loop_.alarms().Arm(*this, when);
}

void Timer::Every(Duration interval, Task task) {
  After(interval, [this, interval, task = std::move(task)] {
    Every(interval, task);
    task();
  });
}

}  // namespace gradwire::rpc
