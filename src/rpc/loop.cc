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
  for (const Time now = Now(); !timers_.empty() && timers_.begin()->first.first <= now;) {
    timers_.extract(timers_.begin()).mapped()();
  }
  RunDeferred();
}

void Loop::RunDeferred() {
  // A task may defer more tasks, which would invalidate an iterator.
  for (size_t next = 0; next < deferred_.size();) std::exchange(deferred_[next++], {})();
  deferred_.clear();
}

Time Loop::NextTurn() const {
  if (!deferred_.empty() || transport_->busy() || has_posted_) return Time::min();
  return timers_.empty() ? kNever : timers_.begin()->first.first;
}

Duration Loop::SleepBefore(Time time) const {
  const Time now = Now();
  return std::min(std::max(time, now) - now, clock_.LongestSleep());
}

void Timer::At(Time when, Task task) {
  loop_.AssertOwner();
  Cancel();
  if (when == kNever) return;
  key_ = {when, ++loop_.last_timer_};
  loop_.timers_.emplace_hint(loop_.timers_.end(), key_, std::move(task));
}

void Timer::Every(Duration interval, Task task) {
  After(interval, [this, interval, task = std::move(task)] {
    Every(interval, task);
    task();
  });
}

void Timer::Cancel() {
  if (key_.second == 0) return;
  loop_.AssertOwner();
  loop_.timers_.erase(std::exchange(key_, {}));
}

}  // namespace gradwire::rpc
