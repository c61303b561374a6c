#include "rpc/loop.h"

#include <algorithm>

namespace gradwire::rpc {

void Loop::Post(Task task) {
  const std::lock_guard lock(posted_mutex_);
  posted_.push_back(std::move(task));
  if (!has_posted_.exchange(true)) transport_->Wake();
}

void Loop::Turn() {
  if (has_posted_.load(std::memory_order_acquire)) {
    std::vector<Task> posted;
    {
      const std::lock_guard lock(posted_mutex_);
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
  // A task may defer more, which moves the vector.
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
  if (key_.second != 0) loop_.timers_.erase(std::exchange(key_, {}));
}

}  // namespace gradwire::rpc
