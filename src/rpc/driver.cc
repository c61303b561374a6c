#include "rpc/driver.h"

#include <algorithm>

namespace gradwire::rpc {
namespace {

// A thread that has just waited will likely wait again at once. The background thread does not lead
// for this long after a wait, so that neither thread has to wake the other.
constexpr Duration kHandover = std::chrono::milliseconds(1);
constexpr Duration kLongestSleep = std::chrono::hours(1);

}  // namespace

Driver::Ownership::~Ownership() {
  // An exception from WithoutLock arrives here with the lock already released.
  if (!driver_.loop_.OwnedHere()) return;
  if (rouses_) driver_.Rouse();
  driver_.loop_.SetOwner(nullptr);
  driver_.mutex_.Unlock();
}

void Driver::Sleep(std::condition_variable& changed, Duration most) {
  loop_.SetOwner(nullptr);
  most == Duration::max() ? mutex_.Wait(changed) : void(mutex_.WaitFor(changed, most));
  loop_.SetOwner(Loop::ThisThread());
}

void Driver::WithoutLock(const auto& work) {
  loop_.SetOwner(nullptr);
  mutex_.Unlock();
  work();
  mutex_.Lock();
  loop_.SetOwner(Loop::ThisThread());
}

bool Driver::Await(const std::function<bool()>& done, Time deadline) {
  const Ownership ownership(*this, /*rouses=*/false);
  if (done()) return true;
  ++waiters_;
  ++waits_begun_;
  bool finished = false;
  Rouse();
  do {
    if (has_leader_) {
      Sleep(turn_ended_, std::min(loop_.SleepBefore(deadline), kLongestSleep));
    } else {
      Lead(done, deadline);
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
  Run([this]() GW_REQUIRES(mutex_) { joining_ = true; });
  background_wanted_.notify_one();
  thread_.join();
  loop_.driven_ = false;
}

void Driver::Background() {
  const std::function give_way = [this]() GW_REQUIRES(mutex_) { return waiters_ > 0 || joining_; };
  const Ownership ownership(*this, /*rouses=*/false);
  for (uint64_t waits_seen = 0; !joining_;) {
    if (waits_seen != waits_begun_) {
      waits_seen = waits_begun_;
      Sleep(background_wanted_, kHandover);
    } else if (waiters_ > 0) {
      background_parked_ = true;
      Sleep(background_wanted_, Duration::max());
      background_parked_ = false;
      --waits_seen;  // The wait that has just ended gets a handover too.
    } else {
      Lead(give_way, kNever);
    }
  }
  while (has_leader_) Sleep(turn_ended_, Duration::max());
  do {
    Lead(give_way, kNever);
  } while (!callbacks_.empty());
}

void Driver::Lead(const std::function<bool()>& done, Time deadline) {
  has_leader_ = true;
  loop_.Turn();
  if (!callbacks_.empty()) {
    running_.swap(callbacks_);
    in_callback_ = std::this_thread::get_id();
    WithoutLock([this] {
      for (Task& callback : running_) std::exchange(callback, {})();
      running_.clear();
    });
    in_callback_ = std::thread::id();
    loop_.RunDeferred();
  } else if (const Time next = std::min(loop_.NextTurn(), deadline); !done()) {
    if (waiters_ > 1) turn_ended_.notify_all();
    leader_sleeps_ = next != Time::min();
    // Even when the next turn is due at once, other threads get a chance at the lock.
    WithoutLock([&] {
      if (next != Time::min()) loop_.transport().Wait(loop_.SleepBefore(next));
    });
    leader_sleeps_ = false;
  }
  has_leader_ = false;
  if (waiters_ > 0 || joining_) turn_ended_.notify_all();
}

void Driver::Rouse() {
  if (std::exchange(leader_sleeps_, false)) loop_.transport().Wake();
}

}  // namespace gradwire::rpc
