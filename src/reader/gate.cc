#include "reader/gate.h"

namespace gradwire::internal {

void Gate::BeginRead() {
  const MutexLock lock(mutex_);
  while (changing_) mutex_.Wait(changed_);
  ++reads_;
}

void Gate::EndRead() {
  const MutexLock lock(mutex_);
  if (--reads_ == 0 && changing_) changed_.notify_all();
}

std::thread::id Gate::Pin() {
  const std::thread::id holder = std::this_thread::get_id();
  const MutexLock lock(mutex_);
  const Clock::time_point began = Clock::now();
  const Clock::time_point deadline = began + patience_;
  while (due_ && !pins_.contains(holder) && began >= no_wait_until_) {
    if (mutex_.WaitFor(changed_, deadline - Clock::now()) || began < no_wait_until_) continue;
    no_wait_until_ = Clock::now() + (8 * patience_);
    patience_ *= 2;
  }
  while (changing_) mutex_.Wait(changed_);
  ++pins_[holder];
  return holder;
}

void Gate::Unpin(std::thread::id holder) {
  const MutexLock lock(mutex_);
  if (--pins_.at(holder) == 0) pins_.erase(holder);
  if (due_ && pins_.empty()) changed_.notify_all();
}

bool Gate::IsPinnedHere() {
  const MutexLock lock(mutex_);
  return pins_.contains(std::this_thread::get_id());
}

void Gate::BeginChange() {
  const MutexLock lock(mutex_);
  due_ = true;
  while (!pins_.empty() && !ignores_pins_) mutex_.Wait(changed_);
  due_ = false;
  changing_ = true;
  patience_ = kFirstPatience;
  no_wait_until_ = {};
  while (reads_ > 0) mutex_.Wait(changed_);
}

void Gate::EndChange() {
  const MutexLock lock(mutex_);
  changing_ = false;
  changed_.notify_all();
}

void Gate::IgnorePins() {
  const MutexLock lock(mutex_);
  ignores_pins_ = true;
  changed_.notify_all();
}

}  // namespace gradwire::internal
