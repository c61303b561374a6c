#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "rpc/loop.h"

namespace gradwire::rpc {

// Gives a Loop its threads. Whoever holds the driver's lock owns the loop. One thread at a time,
// the leader, turns it: a thread that is blocked in Await if there is one, which saves a round trip
// two thread switches, and otherwise the driver's own.
class Driver {
 public:
  explicit Driver(Loop& loop);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() { Join(); }

  // Runs `work` as the loop's owner. Not from code that the loop is running.
  template <typename Work>
  auto Run(const Work& work) {
    const Entry entry(*this);
    return work();
  }

  // Turns the loop, or waits beside the thread that does, until `done` or `deadline`; returns
  // whether it was `done`, which runs as the loop's owner. Not from a callback.
  bool Await(const std::function<bool()>& done, Time deadline);

  // For the loop's owner: has the leader run a user's code, in order, without the lock.
  void Callback(Task task) { callbacks_.push_back(std::move(task)); }
  bool InCallback() const { return in_callback_.load() == std::this_thread::get_id(); }

  // Runs the callbacks that are left and ends the driver's thread.
  void Join();

 private:
  using Lock = std::unique_lock<std::mutex>;

  class Entry {
   public:
    explicit Entry(Driver& driver) : driver_(driver), lock_(driver.mutex_) {}
    ~Entry() { driver_.Rouse(); }

   private:
    Driver& driver_;
    Lock lock_;
  };

  void Background();
  void Lead(Lock& lock, const std::function<bool()>& done, Time deadline);
  // Gets a leader out of its sleep, to look at what another thread has changed.
  void Rouse();

  Loop& loop_;
  std::atomic<std::thread::id> in_callback_;
  std::vector<Task> running_;  // The leader's.

  std::mutex mutex_;  // Guards the loop and what follows.
  std::condition_variable turn_ended_;
  std::condition_variable background_wanted_;
  std::vector<Task> callbacks_;
  int waiters_ = 0;
  uint64_t waits_begun_ = 0;
  bool led_ = false;
  bool leader_sleeps_ = false;
  bool background_parked_ = false;
  bool joining_ = false;

  std::thread thread_;
};

}  // namespace gradwire::rpc
