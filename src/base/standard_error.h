#pragma once

#include <functional>
#include <memory>
#include <string>

namespace gradwire {

// Writes to standard error from another thread, so that a pipe which is closed or unread neither
// kills nor blocks the caller. A call waits a moment for its write, which keeps lines in order and
// gets them out before an exit. Behind a write that is stuck, calls return at once, and only the
// first thousand are kept. Safe on any thread, but not in a forked child.
class StandardError {
 public:
  StandardError();

  void Write(std::string text) const;
  // Runs `write`, which writes to standard error by itself as a program's glog may, in its turn.
  void Run(std::function<void()> write) const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // Shared with the thread, which may outlive this object.
};

// Opens /dev/null in place of any standard stream that is closed. Otherwise a socket or a
// checkpoint file could get that number, and with it the text that is meant for the stream.
void ReserveStandardStreams();

}  // namespace gradwire
