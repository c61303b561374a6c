#pragma once

#include "coordinator/coordinator.h"
#include "node/node_role.h"
#include "scheduler/recovery.h"
#include "scheduler/scheduler.h"

namespace gradwire::internal {

// Runs the scheduler and the coordinator on the control loop.
class SchedulerRole final : public NodeRole {
 public:
  explicit SchedulerRole(Parts parts);

  Status Prepare() override;
  void Abort(const std::string& reason) override { FailJob("scheduler ended the job: " + reason); }
  // Ends the job as a failure, because the scheduler has been asked to go.
  void Withdraw() { FailJob("the scheduler was told to stop"); }
  // Ends the job as a success, whether or not its nodes have finished.
  void EndQuietly();
  // Blocks while a failed job is being saved, and until the job's end if that is near.
  void AwaitLastSave();

 private:
  void FailJob(const std::string& cause);
  void AwaitSignalSave(Time deadline) override;
  Status BeginOnControl(const std::string& host, cluster::MemberRecord self) override;
  void FollowOnControl(const cluster::NodeSet& nodes) override;
  void OnMembership(const Published& membership) override;

  // The control loop owns these three. The last two exist once recovery has found the job's state.
  std::optional<scheduler::Recovery> recovery_;
  std::optional<scheduler::Scheduler> scheduler_;
  std::optional<ps::Coordinator> coordinator_;
  // The control loop writes the state file, so only the main loop can report that a write hangs.
  rpc::Timer disk_timer_{main_.loop};
};

}  // namespace gradwire::internal
