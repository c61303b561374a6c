#include "node/stop_signals.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "base/thread.h"

namespace gradwire::internal {
namespace {

// A signal belongs to the whole process and its handler takes no argument, so this has to be
// global. It is never destroyed, since its thread may outlive the statics.
struct SignalState {
  SignalState() { ::sem_init(&arrivals, 0, 0); }

  // For the handler.
  sem_t arrivals{};
  std::array<std::atomic<bool>, NSIG> arrived{};
  std::atomic<int64_t> interrupted_ms = 0;  // When the first Ctrl-C came.

  std::mutex mutex;  // Guards what follows. It is held while the listeners run.
  std::vector<const StopSignals::Listeners*> listeners;
  std::array<struct sigaction, NSIG> replaced{};
  bool has_thread = false;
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

void OnStopSignal(int signal);

bool IsCaught(int signal) {
  struct sigaction current{};
  return ::sigaction(signal, nullptr, &current) == 0 && current.sa_handler == OnStopSignal;
}

void OnStopSignal(int signal) {
  // A later handler of the program's may call the one that it replaced. It has handled the signal.
  if (!IsCaught(signal)) return;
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

void Release(const SignalState& state, int signal) {
  if (IsCaught(signal)) ::sigaction(signal, &state.replaced[signal], nullptr);
}

void Serve(SignalState& state, int signal) {
  const std::lock_guard lock(state.mutex);
  if (state.replaced[signal].sa_handler != SIG_DFL) {
    for (const auto* listeners : state.listeners) {
      if (listeners->before_handler) listeners->before_handler();
    }
    Release(state, signal);
    ::kill(::getpid(), signal);
    return;
  }
  bool dies = state.listeners.empty();
  for (const auto* listeners : state.listeners) dies |= listeners->stop(signal);
  if (dies) DieOf(signal);
}

[[noreturn]] void ServeForEver(SignalState& state) {
  while (true) {
    ::sem_wait(&state.arrivals);
    for (const int signal : kStopSignals) {
      if (state.arrived[signal].exchange(false)) Serve(state, signal);
    }
  }
}

// A child has neither the nodes nor the thread, and the lock may be held.
void ForgetInChild() {
  for (const int signal : kStopSignals) Release(*Signals(), signal);
  Signals() = new SignalState;
}

void AwaitListeners() { const std::lock_guard lock(Signals()->mutex); }

}  // namespace

StopSignals::StopSignals(Listeners listeners) : listeners_(std::move(listeners)) {
  SignalState& state = *Signals();
  [[maybe_unused]] static const int hooked =
      ::pthread_atfork(nullptr, nullptr, ForgetInChild) + std::atexit(AwaitListeners);
  const std::lock_guard lock(state.mutex);
  state.listeners.insert(state.listeners.begin(), &listeners_);
  state.has_thread = state.has_thread || StartDetached([&state] { ServeForEver(state); }).ok();
  if (!state.has_thread) return;
  struct sigaction own{};
  own.sa_handler = OnStopSignal;
  own.sa_flags = SA_RESTART;
  for (const int signal : kStopSignals) {
    struct sigaction found{};
    ::sigaction(signal, nullptr, &found);
    if (found.sa_handler == SIG_IGN || found.sa_handler == OnStopSignal) continue;
    if (found.sa_handler != SIG_DFL && !(signal == SIGTERM && listeners_.before_handler)) continue;
    state.replaced[signal] = found;
    ::sigaction(signal, &own, nullptr);
  }
}

StopSignals::~StopSignals() {
  SignalState& state = *Signals();
  const std::lock_guard lock(state.mutex);
  if (std::erase(state.listeners, &listeners_) == 0 || !state.listeners.empty()) return;
  for (const int signal : kStopSignals) Release(state, signal);
  state.interrupted_ms = 0;
}

}  // namespace gradwire::internal
