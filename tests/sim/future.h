// A simulated program is a coroutine, which awaits a call where a real one would block in it.
#pragma once

#include <coroutine>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "rpc/loop.h"
#include "sim/violation.h"

namespace gradwire::sim {

// The thread that a worker's program would have.
struct UserThread {
  rpc::Loop& loop;
  Counter& blocked;      // This is Stats::blocked_threads.
  int pending = 0;       // The number of the thread's calls that have not completed.
  bool stopped = false;  // The job is over, so the thread is not woken again.
};

// The result of a call. Copies share it, and may be read after the worker has died.
class Future {
 public:
  using Watcher = std::function<void(const Status&)>;

  // If `block` is false, a program that awaits the future counts as computing.
  explicit Future(UserThread& thread, bool block = true)
      : state_(std::make_shared<State>(thread, block)) {
    thread.pending += block ? 1 : 0;
  }

  bool done() const { return state_->result.has_value(); }
  const Status& status() const { return state_->status; }
  const Buffer& reply() const { return **state_->result; }

  void Settle(const Result<Buffer>& result) const {
    Require(!done(), "a call completed twice");
    state_->result = result;
    state_->status = result.status();
    state_->thread.pending -= state_->block ? 1 : 0;
    for (const Watcher& watcher : std::exchange(state_->watchers, {})) watcher(status());
  }
  // `watcher` runs as the call completes, even if that is because the job is over.
  void Watch(Watcher watcher) const { state_->watchers.push_back(std::move(watcher)); }
  // `watcher` gets the reply if the call succeeds.
  void WatchReply(std::function<void(const Buffer&)> watcher) const {
    Watch([&state = *state_, watcher = std::move(watcher)](const Status& status) {
      if (status.ok()) watcher(**state.result);
    });
  }
  // The program blocks until the call has completed, and goes on with `next`.
  void Then(Task next) const {
    UserThread& thread = state_->thread;
    const int blocked = state_->block ? 1 : 0;
    thread.blocked.Add(blocked);
    Watch([&thread, blocked, next = std::move(next)](const Status&) {
      thread.blocked.Add(-blocked);
      thread.loop.Post([&thread, next] {
        if (!thread.stopped) next();
      });
    });
  }

  bool await_ready() const { return done() && !state_->thread.stopped; }
  void await_suspend(std::coroutine_handle<> waiter) const { Then(waiter); }
  void await_resume() const {}

 private:
  struct State {
    State(UserThread& owner, bool blocks) : thread(owner), block(blocks) {}

    UserThread& thread;
    const bool block;
    std::optional<Result<Buffer>> result;
    Status status;
    std::vector<Watcher> watchers;
  };

  std::shared_ptr<State> state_;
};

// A part of a program. It runs once it is awaited or started, and destroying it ends it.
class [[nodiscard]] Routine {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming)
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };

    Routine get_return_object() { return Routine(*this); }
    std::suspend_always initial_suspend() { return {}; }
    Return final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }

    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Routine(Routine&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Routine() {
    if (handle_) handle_.destroy();
  }

  void Start() const { handle_.resume(); }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) const {
    handle_.promise().caller = caller;
    return handle_;
  }
  void await_resume() const {}

 private:
  explicit Routine(promise_type& promise)
      : handle_(std::coroutine_handle<promise_type>::from_promise(promise)) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace gradwire::sim
