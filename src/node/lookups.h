#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "cluster/node_set.h"
#include "node/operations.h"

namespace gradwire::internal {

class Runtime;

// Calls that wait for the scheduler to say where their workers are. Those for one peer go on in the
// order that they came, and hold up no others. For the main loop's owner.
class Lookups {
 public:
  struct Call {
    cluster::NodeSet peers;
    Time deadline;
    size_t bytes = 0;  // What `start` holds.
    // An error settles the operation.
    std::function<Status()> start;
    // If set, this runs in its turn in place of a call that has failed meanwhile.
    Task forfeit;
  };

  Lookups(Runtime& runtime, rpc::Loop& loop) : runtime_(runtime), loop_(loop) {}

  // Whether a call to these may start now.
  bool Ready(NodeId peer) const;
  bool Ready(const cluster::NodeSet& peers) const;
  bool full() const;
  // For a call that may not.
  Status Add(const OperationPtr& operation, Call call);
  // Call when the node's membership has changed.
  void Review();

 private:
  struct Waiting {
    Waiting(rpc::Loop& loop, OperationPtr begun, Call put_off)
        : operation(std::move(begun)), call(std::move(put_off)), timer(loop) {}

    OperationPtr operation;
    Call call;
    rpc::Timer timer;
  };

  Runtime& runtime_;
  rpc::Loop& loop_;
  std::list<Waiting> waiting_;
  cluster::NodeSet held_;  // The peers of those.
  uint64_t bytes_ = 0;
  bool review_due_ = false;
};

}  // namespace gradwire::internal
