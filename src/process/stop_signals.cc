#include "process/stop_signals.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/thread.h"

namespace gradwire::internal {
namespace {

// A signal belongs to the whole process and its handler takes no argument, so this has to be
// global. It is never destroyed, since its thread may outlive the statics.
struct SignalState {
  SignalState() { ::sem_init(&arrivals, 0, 0); }

  // The signal handlers use these fields, which need no lock.
  sem_t arrivals{};
  std::array<std::atomic<bool>, NSIG> arrived{};
  std::atomic<bool> arrived_for_handler = false;
  std::atomic<int64_t> interrupted_ms = 0;  // When the first Ctrl-C came, or 0.

  Mutex mutex;  // This is held while the listeners run.
  std::vector<const StopSignals::Listeners*> listeners GW_GUARDED_BY(mutex);
  // The program's own handler of SIGTERM, or SIG_DFL.
  struct sigaction wrapped GW_GUARDED_BY(mutex) {};
  bool has_thread GW_GUARDED_BY(mutex) = false;
};

SignalState*& Signals() {
  static auto* state = new SignalState;
  return state;
}

[[noreturn]] void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  ::sigemptyset(&only);
  ::sigaddset(&only, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  ::raise(signal);
  std::_Exit(128 + signal);  // A container's first process does not die of signals.
}

bool IsCaughtBy(int signal, sighandler_t handler) {
  struct sigaction current{};
  return ::sigaction(signal, nullptr, &current) == 0 && current.sa_handler == handler;
}

// This handler stands in for the default action.
void OnStopSignal(int signal) {
  // A later handler of the program's may call the one that it replaced. It has handled the signal.
  if (!IsCaughtBy(signal, OnStopSignal)) return;
  const int error = errno;
  SignalState& state = *Signals();
  if (signal == SIGINT) {
    // One Ctrl-C may arrive twice, from the terminal and from a launcher.
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t now_ms = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
    int64_t first = 0;
    if (!state.interrupted_ms.compare_exchange_strong(first, now_ms) && now_ms - first >= 1000)
      DieOf(signal);
  }
  state.arrived[signal] = true;
  ::sem_post(&state.arrivals);
  errno = error;
}

// This handler stands in for the wrapped one. A program may put it aside and later back, so it must
// always mean the same wrapped handler.
void OnHandledSignal(int signal) {
  if (!IsCaughtBy(signal, OnHandledSignal)) return;
  const int error = errno;
  Signals()->arrived_for_handler = true;
  ::sem_post(&Signals()->arrivals);
  errno = error;
}

void Catch(SignalState& state) GW_REQUIRES(state.mutex) {
  const bool wraps = std::ranges::any_of(
      state.listeners, [](const auto* listeners) { return listeners->before_handler != nullptr; });
  for (const int signal : kStopSignals) {
    struct sigaction found{};
    ::sigaction(signal, nullptr, &found);
    struct sigaction own{};
    own.sa_flags = SA_RESTART;
    own.sa_handler = OnStopSignal;
    if (found.sa_handler != SIG_DFL) {
      const bool programs = found.sa_handler != SIG_IGN && found.sa_handler != OnStopSignal &&
                            found.sa_handler != OnHandledSignal;
      const sighandler_t known = state.wrapped.sa_handler;
      if (signal != SIGTERM || !wraps || !programs ||
          (known != SIG_DFL && known != found.sa_handler))
        continue;
      state.wrapped = found;
      own.sa_handler = OnHandledSignal;
    }
    struct sigaction replaced{};
    ::sigaction(signal, &own, &replaced);
    if (replaced.sa_handler != found.sa_handler) ::sigaction(signal, &replaced, nullptr);
  }
}

void Release(const SignalState& state, int signal) GW_REQUIRES(state.mutex) {
  if (IsCaughtBy(signal, OnStopSignal)) std::signal(signal, SIG_DFL);
  if (IsCaughtBy(signal, OnHandledSignal)) ::sigaction(signal, &state.wrapped, nullptr);
}

void Serve(SignalState& state) GW_REQUIRES(state.mutex) {
  if (state.arrived_for_handler.exchange(false)) {
    for (const auto* listeners : state.listeners) {
      if (listeners->before_handler) listeners->before_handler();
    }
    Release(state, SIGTERM);
    ::kill(::getpid(), SIGTERM);
  }
  for (const int signal : kStopSignals) {
    if (!state.arrived[signal].exchange(false)) continue;
    bool dies = state.listeners.empty();
    for (const auto* listeners : state.listeners) dies |= listeners->stop(signal);
    if (dies) DieOf(signal);
  }
}

// A program changes its handlers without notice, as asyncio does at the end of a run.
[[noreturn]] void ServeForEver(SignalState& state) {
  while (true) {
    timespec until{};
    ::clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 100'000'000;
    until.tv_sec += std::exchange(until.tv_nsec, until.tv_nsec % 1'000'000'000) / 1'000'000'000;
    const bool quiet = ::sem_timedwait(&state.arrivals, &until) != 0 && errno == ETIMEDOUT;
    const MutexLock lock(state.mutex);
    if (!quiet) Serve(state);
    if (quiet && !state.listeners.empty()) Catch(state);
  }
}

// A child has neither the nodes nor the thread, and the lock may be held for ever.
GW_ANNOTATE(no_thread_safety_analysis) void ForgetInChild() {
  for (const int signal : kStopSignals) Release(*Signals(), signal);
  Signals() = new SignalState;
}

void AwaitListeners() { const MutexLock lock(Signals()->mutex); }

}  // namespace

StopSignals::StopSignals(Listeners listeners) : listeners_(std::move(listeners)) {
  SignalState& state = *Signals();
  [[maybe_unused]] static const int hooked =
      ::pthread_atfork(nullptr, nullptr, ForgetInChild) + std::atexit(AwaitListeners);
  const MutexLock lock(state.mutex);
  if (state.listeners.empty()) state.wrapped = {};
  state.listeners.insert(state.listeners.begin(), &listeners_);
  state.has_thread = state.has_thread || StartDetached([&state] { ServeForEver(state); }).ok();
  if (state.has_thread) Catch(state);
}

StopSignals::~StopSignals() {
  SignalState& state = *Signals();
  const MutexLock lock(state.mutex);
  if (std::erase(state.listeners, &listeners_) == 0 || !state.listeners.empty()) return;
  for (const int signal : kStopSignals) Release(state, signal);
  state.interrupted_ms = 0;
}

}  // namespace gradwire::internal
