#include "base/thread.h"

#include <csignal>
#include <thread>

#include "base/text.h"

namespace gradwire {

Status StartDetached(std::function<void()> work) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  Status started;
  try {
    std::thread(std::move(work)).detach();
  } catch (const std::system_error& error) {
    started = ThreadRefused(error);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

Status ThreadRefused(const std::system_error& error) {
  return Fail(Code::kResourceExhausted, "cannot start a thread: ", ErrnoText(error.code().value()),
              "; raise the limit on memory (ulimit -v or -d) or on processes (ulimit -u)");
}

}  // namespace gradwire
