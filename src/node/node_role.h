#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "calls/job_link.h"
#include "node/log_keeper.h"
#include "store/shard.h"

namespace gradwire::internal {

// What a node does because it is the scheduler, a server or a worker. The role owns the control
// loop, where the node's membership is decided, and passes each membership on to the other loops.
class NodeRole {
 public:
  using Published = std::shared_ptr<const cluster::Membership>;
  // What every role is built from. A role is constructed as the main loop's owner.
  struct Parts {
    JobLink& job;
    std::function<void(const Published&)> on_main;  // Runs on the main loop for each membership.
    std::unique_ptr<LoopThread> control;
    std::vector<std::unique_ptr<LoopThread>> lanes;  // Only a server has lanes.
  };

  explicit NodeRole(Parts parts);
  virtual ~NodeRole() = default;

  // These methods are for users' threads. A start calls the first four in this order.

  // Checks what can be checked without the network.
  virtual Status Prepare() { return {}; }
  // Binds the role's own ports, and enters them in `self`.
  virtual Status Listen(const std::string& /*host*/, const store::OptimizerRegistry& /*optimizers*/,
                        cluster::MemberRecord& /*self*/) {
    return {};
  }
  // Begins to talk to the job.
  Status Begin(const std::string& host, const cluster::MemberRecord& self);
  // `started` says whether the job has started. The result is that of Node::Start.
  virtual Status CompleteStart(const Status& started) { return started; }
  // Ends the whole job as a failure.
  virtual void Abort(const std::string& reason) = 0;
  // Blocks until the job has saved to checkpoint_dir. The job goes on, unless it had failed.
  void SaveForSignal();
  // Ends the job for this node alone.
  void Quit(const Status& cause) {
    control_->driver.Run([&] { QuitOnControl(cause); });
  }
  void JoinThreads();

  // These two are the JobLink's way to the control loop. `answered` runs on the main loop.
  cluster::Canceller Ask(cluster::Question question, cluster::SchedulerClient::Answered answered);
  void Follow(cluster::NodeSet nodes);
  // Returns a membership that has every worker, unless the job is not running or the wait is
  // interrupted. It waits on the control loop, so a callback may call it. A forked child gets
  // null.
  Published WholeMembership();

 protected:
  // Blocks until the job has saved, or until `deadline`.
  virtual void AwaitSignalSave(Time deadline) = 0;
  // Proves that checkpoint_dir can be written to. Returns the file written, if that setting is set.
  Result<std::string> MarkCheckpointDir();

  // These methods are for the control loop's owner.
  virtual Status BeginOnControl(const std::string& host, cluster::MemberRecord self) = 0;
  virtual void FollowOnControl(const cluster::NodeSet& nodes) = 0;
  virtual void QuitOnControl(const Status& cause);
  // Returns null on the scheduler, and before Begin.
  virtual cluster::SchedulerClient* client() { return nullptr; }
  // Sees each membership before the main loop does.
  virtual void OnMembership(const Published& /*membership*/) {}
  void Publish(const Published& membership);

  JobLink& job_;
  Context& context_;
  LoopThread& main_;
  const std::unique_ptr<LoopThread> control_;
  const std::vector<std::unique_ptr<LoopThread>> lane_threads_;
  // The control loop owns this. It never changes again once its `end` is set.
  Published latest_ = job_.membership();

 private:
  const std::function<void(const Published&)> on_main_;
  std::optional<LogKeeper> log_keeper_;
};

}  // namespace gradwire::internal
