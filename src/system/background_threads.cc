#include "system/background_threads.h"

#include "base/limits.h"
#include "base/thread.h"

namespace gradwire::internal {
namespace {

// A stack of the usual size, and the address space of the arena that malloc gives a thread.
constexpr uint64_t kThreadBytes = (8 + 64) * limits::kMiB;

}  // namespace

Status BackgroundThreads::StartEarly() {
  const MutexLock lock(mutex_);
  try {
    if (threads_.empty() && !joining_) StartThread();
  } catch (const std::system_error& error) {
    return ThreadRefused(error);
  }
  return {};
}

void BackgroundThreads::Add(Task task) {
  const MutexLock lock(mutex_);
  if (joining_) return;
  if (threads_.empty()) {
    StartThread();
  } else if (tasks_.size() >= idle_ && threads_.size() < most_ && HasRoomForAll()) {
    try {
      StartThread();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others do the work.
    }
  }
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void BackgroundThreads::Join() {
  std::deque<Task> dropped;
  {
    const MutexLock lock(mutex_);
    joining_ = true;
    dropped.swap(tasks_);
    changed_.notify_all();
  }
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void BackgroundThreads::StartThread() {
  threads_.emplace_back([this] {
    // The first allocation takes the arena, which must not come out of the reserve later.
    ::operator delete(::operator new(1));
    while (const Task next = Next()) next();
  });
}

// A thread that has just started may not have its arena yet, so all of them are counted.
bool BackgroundThreads::HasRoomForAll() const {
  const FreeMemory free = memory_.Free();
  return free.bytes >= free.reserve() + ((most_ - 1) * kThreadBytes);
}

Task BackgroundThreads::Next() {
  const MutexLock lock(mutex_);
  ++idle_;
  while (!joining_ && tasks_.empty()) mutex_.Wait(changed_);
  --idle_;
  if (joining_) return {};
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace gradwire::internal
