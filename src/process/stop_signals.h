#pragma once

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <string_view>

namespace gradwire::internal {

// The signals with which a terminal, a launcher or a limit asks a job to end.
inline constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU, SIGUSR2};

// Returns a name such as "SIGTERM". glibc has a function for this only from version 2.32 on.
inline std::string_view StopSignalName(int signal) {
  static constexpr std::array kNames = {"SIGTERM", "SIGINT",  "SIGHUP",
                                        "SIGQUIT", "SIGXCPU", "SIGUSR2"};
  return kNames.at(std::ranges::find(kStopSignals, signal) - kStopSignals.begin());
}

// While one of these lives, a signal that would have killed the process first gives its nodes time
// to end. Signals that the program ignores or handles are left alone, apart from `before_handler`.
// A second Ctrl-C kills at once. The listeners run on a thread of their own, the newest first.
class StopSignals {
 public:
  struct Listeners {
    // Returns whether the process is now to die of the signal. If not, it ends by itself.
    std::function<bool(int signal)> stop;
    // If this is set, the program's own handler of SIGTERM runs only after it.
    std::function<void()> before_handler;
  };

  explicit StopSignals(Listeners listeners);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  // Waits for a listener that is running. So does the program's exit.
  ~StopSignals();

 private:
  const Listeners listeners_;
};

}  // namespace gradwire::internal
