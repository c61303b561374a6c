// A mutex whose rules Clang checks with -Wthread-safety. Other compilers ignore the annotations.
#pragma once

#include <condition_variable>
#include <mutex>

#ifdef __clang__
#define GW_ANNOTATE(attribute) __attribute__((attribute))
#else
#define GW_ANNOTATE(attribute)
#endif

// The field may be used only while `mutex` is held.
#define GW_GUARDED_BY(mutex) GW_ANNOTATE(guarded_by(mutex))
// The function may be called only while `mutex` is held.
#define GW_REQUIRES(mutex) GW_ANNOTATE(requires_capability(mutex))

namespace gradwire {

class GW_ANNOTATE(capability("mutex")) Mutex {
 public:
  void Lock() GW_ANNOTATE(acquire_capability()) { mutex_.lock(); }
  void Unlock() GW_ANNOTATE(release_capability()) { mutex_.unlock(); }

  // The caller holds this mutex. Each wait releases it while it sleeps, and may wake early.
  void Wait(std::condition_variable& changed) GW_REQUIRES(this) {
    std::unique_lock lock(mutex_, std::adopt_lock);
    changed.wait(lock);
    lock.release();
  }
  // Returns false if the time ran out.
  bool WaitFor(std::condition_variable& changed, std::chrono::nanoseconds most) GW_REQUIRES(this) {
    std::unique_lock lock(mutex_, std::adopt_lock);
    const std::cv_status waited = changed.wait_for(lock, most);
    lock.release();
    return waited == std::cv_status::no_timeout;
  }

 private:
  std::mutex mutex_;
};

// Holds a mutex until the end of its scope.
class GW_ANNOTATE(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) GW_ANNOTATE(acquire_capability(mutex)) : mutex_(mutex) {
    mutex.Lock();
  }
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() GW_ANNOTATE(release_capability()) { mutex_.Unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace gradwire
