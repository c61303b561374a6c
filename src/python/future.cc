#include "future.h"

#include <atomic>

#include "base/mutex.h"

namespace gradwire::python {

struct Future::State {
  std::shared_ptr<Mailbox> mailbox;
  Result<Replies> result = Replies();  // It is written once, before `done` is set.
  std::atomic<bool> done = false;      // It is set under `mutex`, so that no listener is missed.
  Mutex mutex;
  std::vector<std::function<void()>> listeners GW_GUARDED_BY(mutex);
};

CallOptions Future::Prepare(Options options) {
  state_ = std::make_shared<State>();
  state_->mailbox = node_.process->mailbox();
  auto keep = [state = state_,
               borrowed = std::move(options.borrowed)](const Result<Replies>& result) {
    state->result = result;
    const MutexLock lock(state->mutex);
    state->done = true;
    for (auto& listener : std::exchange(state->listeners, {})) {
      state->mailbox->Post(std::move(listener));
    }
  };
  return {.timeout = ToDuration(options.timeout),
          .callback = std::move(keep),
          .callback_handles_failure = false};
}

bool Future::Wait(Timeout timeout) const {
  const Duration limit = ToDuration(timeout).value_or(Duration::max());
  return state_->done || node_.Call(&Node::WaitFor, id_, limit);
}

Replies Future::Get() const {
  Wait({});
  if (state_->done && (state_->result.ok() || node_.process->closed()))
    return state_->result.value();
  // Node::Wait marks a failure as seen. It also gives the error for a call in a forked child, where
  // no callback runs.
  return node_.Call(&Node::Wait, id_).value();
}

void Future::Cancel() const {
  if (state_->done) return;
  node_.Call([&](Node& node) {
    node.Cancel(id_);
    // Wait would hide the failure of a write that has completed in the meantime.
    return node.WaitFor(id_, Duration::max());
  });
}

void Future::OnDone(nb::object callback) const {
  state_->mailbox->CheckOwner();
  {
    const MutexLock lock(state_->mutex);
    if (!state_->done) {
      state_->listeners.emplace_back([held = Hold(std::move(callback))] { CallPython(*held); });
      return;
    }
  }
  CallPython(callback);
}

}  // namespace gradwire::python
