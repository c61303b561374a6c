#include "future.h"

namespace gradwire::python {

struct Future::State {
  ~State() {
    if (writes && !seen && done && !result.ok()) mailbox->NoteLostWrite(result.status());
  }

  std::shared_ptr<Mailbox> mailbox;
  bool writes = false;
  bool seen = false;
  Result<Replies> result = Replies();  // Fixed once `done`.
  std::atomic<bool> done = false;
  std::mutex mutex;  // Guards `listeners`, and the setting of `done`.
  std::vector<std::function<void()>> listeners;
};

CallOptions Future::Prepare(Options options) {
  if (options.writes) OrThrow(node_.mailbox().TakeLostWrite());
  state_ = std::make_shared<State>();
  state_->mailbox = node_.process->mailbox();
  state_->writes = options.writes;
  return {ToDuration(options.timeout),
          [state = state_, borrowed = std::move(options.borrowed)](const Result<Replies>& result) {
            state->result = result;
            const std::lock_guard lock(state->mutex);
            state->done = true;
            for (auto& listener : std::exchange(state->listeners, {})) {
              state->mailbox->Post(std::move(listener));
            }
          }};
}

bool Future::Wait(std::optional<double> timeout) const {
  const Duration limit = ToDuration(timeout).value_or(Duration::max());
  return state_->done || node_.Call([&](Node& node) { return node.WaitFor(id_, limit); });
}

Replies Future::Get() const {
  Wait({});
  state_->seen = true;
  if (state_->done) return state_->result.value();
  // A forked child runs no callback.
  return node_.Call([&](Node& node) { return node.Wait(id_); }).value();
}

void Future::Cancel() const {
  if (state_->done) return;
  state_->seen = true;
  node_.Call([&](Node& node) {
    node.Cancel(id_);
    return node.Wait(id_).ok();
  });
}

void Future::OnDone(nb::object callback) const {
  state_->mailbox->CheckOwner();
  {
    const std::lock_guard lock(state_->mutex);
    if (!state_->done) {
      state_->listeners.emplace_back([held = Hold(std::move(callback))] { CallPython(*held); });
      return;
    }
  }
  CallPython(callback);
}

}  // namespace gradwire::python
