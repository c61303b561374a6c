#include "base/thread.h"

#include <csignal>
#include <system_error>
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
    started =
        Fail(Code::kResourceExhausted, "cannot start a thread: ", ErrnoText(error.code().value()));
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

}  // namespace gradwire
