#include "base/standard_error.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/thread.h"

namespace gradwire {

struct StandardError::Queue {
  static constexpr size_t kMostKept = 1000;
  static constexpr std::chrono::milliseconds kPatience{200};

  void Drain() {
    const MutexLock lock(mutex);
    for (; !writes.empty(); writes.pop_front(), ++written) {
      const std::function<void()> write = std::move(writes.front());
      mutex.Unlock();
      write();
      mutex.Lock();
      progressed.notify_all();
    }
    stuck = false;
  }

  std::condition_variable progressed;
  Mutex mutex;
  // A thread is draining the queue exactly while this is not empty.
  std::deque<std::function<void()>> writes GW_GUARDED_BY(mutex);
  uint64_t written GW_GUARDED_BY(mutex) = 0;
  bool stuck GW_GUARDED_BY(mutex) =
      false;  // A caller has given up waiting since the queue was last empty.
};

StandardError::StandardError() : queue_(std::make_shared<Queue>()) {}

void StandardError::Write(std::string text) const {
  Run([text = std::move(text)] {
    for (std::string_view rest = text; !rest.empty();) {
      const ssize_t count = ::write(STDERR_FILENO, rest.data(), rest.size());
      if (count < 0 && errno != EAGAIN) return;
      pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
      count < 0 ? (void)::poll(&stream, 1, -1) : rest.remove_prefix(count);
    }
  });
}

void StandardError::Run(std::function<void()> write) const {
  Queue& queue = *queue_;
  const MutexLock lock(queue.mutex);
  if (queue.writes.size() >= Queue::kMostKept) return;
  if (queue.writes.empty() && !StartDetached([shared = queue_] { shared->Drain(); }).ok()) return;
  queue.writes.push_back(std::move(write));
  const uint64_t own = queue.written + queue.writes.size();
  if (queue.stuck) return;
  // If the stream has room, the thread only lacks a core. Wait on, since the process may exit next.
  for (int tries = 0; tries < 10; ++tries) {
    const Time until = SystemClock().Now() + Queue::kPatience;
    for (bool in_time = true; in_time && queue.written < own;) {
      in_time = queue.mutex.WaitFor(queue.progressed, until - SystemClock().Now());
    }
    if (queue.written >= own) return;
    pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
    if (::poll(&stream, 1, 0) == 0) break;
  }
  queue.stuck = true;
}

void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open takes the lowest free number. Writes to a read-only stream fail as to a closed one.
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

}  // namespace gradwire
