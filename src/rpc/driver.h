#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "rpc/loop.h"

namespace gradwire::rpc {

// Gives a Loop its threads. Whoever holds the driver's lock owns the loop. One thread at a time,
// the leader, turns the loop. A thread that is blocked in Await leads if there is one, which saves
// two thread switches in each round trip. Otherwise the driver's background thread leads.
class Driver {
 public:
  explicit Driver(Loop& loop) : loop_(loop) { loop.driven_ = true; }
  Driver(const Driver&) = delete;
  ~Driver() { Join(); }

  // Runs `work` as the loop's owner. The caller must not be the owner already.
  template <typename Work>
  auto Run(const Work& work) {
    const Ownership ownership(*this, /*rouses=*/true);
    return work();
  }

  // Turns the loop, or waits beside the leader, until `done` is true or `deadline` has passed.
  // Returns the last value of `done`, which runs as the loop's owner. A callback must not wait.
  bool Await(const std::function<bool()>& done, Time deadline);

  // Has the leader run a user's code, in order and without the lock. The caller owns the loop.
  void Callback(Task task) {
    AssertOwner();
    callbacks_.push_back(std::move(task));
  }
  bool InCallback() const { return in_callback_.load() == std::this_thread::get_id(); }

  // Runs the callbacks that are left and ends the background thread. The loop then stops checking
  // its owner, so that the objects on it may be destroyed without the lock.
  void Join();

 private:
  // Holds the lock, and so owns the loop, until the end of its scope.
  class GW_ANNOTATE(scoped_lockable) Ownership {
   public:
    Ownership(Driver& driver, bool rouses) GW_ANNOTATE(acquire_capability(driver.mutex_))
        : driver_(driver), rouses_(rouses) {
      driver.mutex_.Lock();
      driver.loop_.SetOwner(Loop::ThisThread());
    }
    ~Ownership() GW_ANNOTATE(release_capability()) GW_ANNOTATE(no_thread_safety_analysis);

   private:
    Driver& driver_;
    const bool rouses_;  // Whether to call Rouse before the lock is released.
  };

  void AssertOwner() const GW_ANNOTATE(assert_capability(mutex_)) { loop_.AssertOwner(); }
  // These two give up the lock and the loop for a while, and take both back before they return.
  void Sleep(std::condition_variable& changed, Duration most) GW_REQUIRES(mutex_);
  void WithoutLock(const auto& work) GW_REQUIRES(mutex_);
  void Background();
  // Turns the loop once. Then runs the callbacks or, if there are none, waits for more to do.
  void Lead(const std::function<bool()>& done, Time deadline) GW_REQUIRES(mutex_);
  // Wakes a leader that sleeps, so that it looks at what another thread has changed.
  void Rouse() GW_REQUIRES(mutex_);

  Loop& loop_;
  std::atomic<std::thread::id> in_callback_;  // The leader, while it runs callbacks.
  std::vector<Task> running_;                 // Those callbacks. Only the leader touches them.

  Mutex mutex_;
  std::condition_variable turn_ended_;
  std::condition_variable background_wanted_;
  std::vector<Task> callbacks_ GW_GUARDED_BY(mutex_);
  int waiters_ GW_GUARDED_BY(mutex_) = 0;  // The threads that are in Await.
  uint64_t waits_begun_ GW_GUARDED_BY(mutex_) = 0;
  bool has_leader_ GW_GUARDED_BY(mutex_) = false;
  bool leader_sleeps_ GW_GUARDED_BY(mutex_) = false;
  bool background_parked_ GW_GUARDED_BY(mutex_) = false;  // It sleeps until waiters_ is 0.
  bool joining_ GW_GUARDED_BY(mutex_) = false;

  std::thread thread_{&Driver::Background, this};  // Comes last, since it uses the other fields.
};

}  // namespace gradwire::rpc
