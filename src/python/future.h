#pragma once

#include <memory>
#include <utility>

#include "gradwire/message.h"
#include "process.h"

namespace gradwire::python {

// An asynchronous call. Its result outlives the node, and the memory that it borrows outlives the
// future. Only Get tells the program of a failure, so until then a failed write counts as lost.
class Future {
 public:
  struct Options {
    Timeout timeout;
    std::shared_ptr<void> borrowed;  // Held until the call completes.
  };

  // Begins the call as NodeHandle::Call does, and gives `start` its CallOptions after `args`.
  template <typename Start, typename... Args>
  Future(NodeHandle node, Options options, const Start& start, Args&&... args)
      : node_(std::move(node)) {
    id_ = node_.Call(start, std::forward<Args>(args)..., Prepare(std::move(options)));
  }

  // Whether the call has completed within `timeout`. An interrupted wait leaves it pending.
  bool Wait(Timeout timeout) const;
  // Waits, and throws if the call failed.
  Replies Get() const;
  void Cancel() const;
  // Calls `callback` from the mailbox when the call completes, or at once if it already has.
  void OnDone(nb::object callback) const;

 private:
  struct State;
  CallOptions Prepare(Options options);

  NodeHandle node_;
  std::shared_ptr<State> state_;
  RequestId id_;
};

}  // namespace gradwire::python
