// The roles of the nodes that register with a scheduler.
#pragma once

#include <deque>

#include "cluster/member.h"
#include "node/node_role.h"
#include "server/lane.h"
#include "training/training.h"

namespace gradwire::internal {

class MemberRole : public NodeRole {
 public:
  using NodeRole::NodeRole;
  void Abort(const std::string& reason) override;

 protected:
  void AwaitSignalSave(Time deadline) override;
  Status BeginOnControl(const std::string& host, cluster::MemberRecord self) override;
  void FollowOnControl(const cluster::NodeSet& nodes) override;
  void QuitOnControl(const Status& cause) override;
  cluster::SchedulerClient* client() override { return member_ ? &member_->client() : nullptr; }

  std::string mark_;  // A server keeps this file in checkpoint_dir until it has registered.

 private:
  std::optional<cluster::Member> member_;  // The control loop owns it.
};

class ServerRole final : public MemberRole {
 public:
  using MemberRole::MemberRole;
  Status Prepare() override;
  Status Listen(const std::string& host, const store::OptimizerRegistry& optimizers,
                cluster::MemberRecord& self) override;
  Status CompleteStart(const Status& started) override;

 private:
  void OnMembership(const Published& membership) override;

  // The loop with the same index owns each lane. A lane exists from Listen until the job's end.
  std::deque<std::optional<ps::Lane>> lanes_{lane_threads_.size()};
};

class WorkerRole final : public MemberRole {
 public:
  WorkerRole(Parts parts, Training& training) : MemberRole(std::move(parts)), training_(training) {}
  Status CompleteStart(const Status& started) override;

 private:
  Status CheckServersReachable(const cluster::View& view);

  Training& training_;
};

}  // namespace gradwire::internal
