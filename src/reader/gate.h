#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <thread>

#include "base/mutex.h"
#include "gradwire/config.h"

namespace gradwire::internal {

// Lets any number of threads read a model while one changes it now and then.
//
// A read is brief, and waits only for the change itself. A pin puts changes off for as long as its
// holder likes, and never holds up a read. New pins wait a while for a change that is due, so that
// pins which overlap cannot put it off for ever. They then go ahead, since a pin's holder may be
// waiting for them.
class Gate {
 public:
  void BeginRead();
  void EndRead();

  // Returns what Unpin takes, which may be called on another thread.
  std::thread::id Pin();
  void Unpin(std::thread::id holder);
  bool IsPinnedHere();

  // Waits for the pins and the reads to end. One thread at a time may call these two.
  void BeginChange();
  void EndChange();
  // From now on pins put nothing off.
  void IgnorePins();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Duration kFirstPatience = std::chrono::milliseconds(250);

  Mutex mutex_;
  std::condition_variable changed_;
  int reads_ GW_GUARDED_BY(mutex_) = 0;
  std::map<std::thread::id, int> pins_ GW_GUARDED_BY(mutex_);  // No count is 0.
  bool ignores_pins_ GW_GUARDED_BY(mutex_) = false;
  bool due_ GW_GUARDED_BY(mutex_) = false;       // A change waits for the pins.
  bool changing_ GW_GUARDED_BY(mutex_) = false;  // A change waits for the reads, or is under way.
  // How long a new pin waits. It doubles after each wait in vain, and no pin waits for a time then.
  Duration patience_ GW_GUARDED_BY(mutex_) = kFirstPatience;
  Clock::time_point no_wait_until_ GW_GUARDED_BY(mutex_);
};

}  // namespace gradwire::internal
