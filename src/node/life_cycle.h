#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "messaging/messenger.h"
#include "node/scheduler_role.h"
#include "training/training.h"

namespace gradwire::internal {

// Takes a node from its start to its end, on a user's thread. gradwire/node.h states the contracts.
class LifeCycle {
 public:
  // `hosted` belongs to a scheduler that runs beside this node, and may be null.
  LifeCycle(NodeRole& role, Training& training, Messenger& messenger, LifeCycle* hosted)
      : role_(role), training_(training), messenger_(messenger), hosted_(hosted) {}

  Status RegisterOptimizer(std::string name, UpdateRuleFactory factory);
  // Does the part of Start that does not wait for other nodes.
  Status Launch();
  // Each Request that a handler gets keeps `owner` alive.
  Status Start(const std::weak_ptr<void>& owner);
  Status Finish(std::optional<Duration> timeout);
  Status Leave();
  void Abort(std::string_view reason);
  // Stop also stops the hosted scheduler, once that has ended the job. StopOwnNode does not.
  void Stop();
  void StopOwnNode();
  // `handled` says that the program has its own handler for the signal.
  void LogSignal(std::string_view name, bool handled);
  // Returns the role of this node if it is the scheduler, that of the hosted scheduler, or null.
  SchedulerRole* scheduler() const;

 private:
  // Gives nothing on a scheduler that cannot resolve its own name.
  Result<std::optional<net::SocketAddress>> ResolveScheduler(const Address& address);
  // The payload of a Finish or a Leave.
  Buffer Farewell() const;
  Status Listen() GW_REQUIRES(start_mutex_);
  Status AwaitEnd(Time deadline);
  // Returns `outcome` or, if that is ok, the failure of a write that the program has not heard of.
  Status OrLostWrite(const Status& outcome);

  NodeRole& role_;
  Training& training_;
  Messenger& messenger_;
  LifeCycle* const hosted_;
  JobLink& job_ = training_.job();
  Operations& operations_ = job_.operations();
  Context& context_ = operations_.context();

  std::atomic<bool> launch_begun_ = false;
  Mutex start_mutex_;  // Launch and Start hold this while they wait.
  // The lanes read the optimizers without the lock, since they do not change after Launch.
  store::OptimizerRegistry optimizers_ GW_GUARDED_BY(start_mutex_);
  // The results of the first Launch and the first Start, which later calls repeat.
  std::optional<Status> launched_ GW_GUARDED_BY(start_mutex_);
  std::optional<Status> started_ GW_GUARDED_BY(start_mutex_);
};

}  // namespace gradwire::internal
