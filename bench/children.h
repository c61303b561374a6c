#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <functional>
#include <iostream>
#include <set>
#include <string>
#include <system_error>

namespace gradwire::bench {

[[noreturn]] inline void ThrowErrno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

// Forked processes, which are killed with this object or with this process.
class Children {
 public:
  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    for (const pid_t pid : running_) kill(pid, SIGKILL);
    for (const pid_t pid : running_) waitpid(pid, nullptr, 0);
  }

  pid_t Start(const std::string& name, const std::function<void()>& body) {
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid < 0) ThrowErrno("cannot start the " + name);
    if (pid > 0) return *running_.insert(pid).first;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    try {
      body();
    } catch (const std::exception& error) {
      std::cerr << "gradwire-bench: " + name + ": " + error.what() + "\n";
      _exit(1);
    }
    _exit(0);
  }

  // Whether all of `awaited` exit well before any other fails. `victim` is free to die.
  bool WaitFor(std::set<pid_t> awaited, pid_t victim) {
    while (!awaited.empty()) {
      int status = 0;
      const pid_t pid = wait(&status);
      if (pid < 0) ThrowErrno("cannot wait for a process");
      running_.erase(pid);
      awaited.erase(pid);
      if (status != 0 && pid != victim) return false;
    }
    return true;
  }

 private:
  std::set<pid_t> running_;
};

}  // namespace gradwire::bench
