#include "rpc/driver.h"

#include <algorithm>

namespace gradwire::rpc {
namespace {

// A thread that has just waited will likely wait again at once. The background thread keeps out of
// its way for this long, so that neither has to wake the other.
constexpr Duration kHandover = std::chrono::milliseconds(1);

}  // namespace

Driver::Driver(Loop& loop) : loop_(loop), thread_(&Driver::Background, this) {}

bool Driver::Await(const std::function<bool()>& done, Time deadline) {
  Lock lock(mutex_);
  if (done()) return true;
  ++waiters_;
  ++waits_begun_;
  bool finished = false;
  Rouse();
  do {
    if (!led_) {
      Lead(lock, done, deadline);
    } else {
      turn_ended_.wait_for(lock,
                           std::min<Duration>(loop_.SleepBefore(deadline), std::chrono::hours(1)));
    }
    finished = done();
  } while (!finished && (deadline == kNever || loop_.Now() < deadline));
  --waiters_;
  if (waiters_ > 0) turn_ended_.notify_all();
  if (waiters_ == 0 && background_parked_) background_wanted_.notify_one();
  return finished;
}

void Driver::Join() {
  if (!thread_.joinable()) return;
  Run([this] { joining_ = true; });
  background_wanted_.notify_one();
  thread_.join();
}

void Driver::Background() {
  const std::function<bool()> give_way = [this] { return waiters_ > 0 || joining_; };
  Lock lock(mutex_);
  for (uint64_t waits_seen = 0; !joining_;) {
    if (waits_seen != waits_begun_) {
      waits_seen = waits_begun_;
      background_wanted_.wait_for(lock, kHandover);
    } else if (waiters_ > 0) {
      background_parked_ = true;
      background_wanted_.wait(lock);
      background_parked_ = false;
      --waits_seen;
    } else {
      Lead(lock, give_way, kNever);
    }
  }
  turn_ended_.wait(lock, [this] { return !led_; });
  do {
    Lead(lock, give_way, kNever);
  } while (!callbacks_.empty());
}

void Driver::Lead(Lock& lock, const std::function<bool()>& done, Time deadline) {
  led_ = true;
  loop_.Turn();
  if (!callbacks_.empty()) {
    running_.swap(callbacks_);
    in_callback_ = std::this_thread::get_id();
    lock.unlock();
    for (Task& callback : running_) std::exchange(callback, {})();
    running_.clear();
    lock.lock();
    in_callback_ = std::thread::id();
    loop_.RunDeferred();
  } else if (const Time next = std::min(loop_.NextTurn(), deadline); !done()) {
    if (waiters_ > 1) turn_ended_.notify_all();
    // Even with work at hand, other threads get a chance at the lock.
    leader_sleeps_ = next != Time::min();
    const bool sleeps = leader_sleeps_;
    lock.unlock();
    if (sleeps) loop_.transport().Wait(loop_.SleepBefore(next));
    lock.lock();
    leader_sleeps_ = false;
  }
  led_ = false;
  if (waiters_ > 0 || joining_) turn_ended_.notify_all();
}

void Driver::Rouse() {
  if (std::exchange(leader_sleeps_, false)) loop_.transport().Wake();
}

}  // namespace gradwire::rpc
