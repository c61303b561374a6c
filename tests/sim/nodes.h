// The real scheduler, member and lanes, each on its own loop as in a Node.
#pragma once

#include <deque>
#include <optional>

#include "cluster/meeting_client.h"
#include "cluster/member.h"
#include "coordinator/coordinator.h"
#include "scheduler/recovery.h"
#include "server/lane.h"
#include "sim/network.h"

namespace gradwire::sim {

inline const Address kSchedulerAddress{"head", 1};

class NodeProcess : public Process {
 public:
  const cluster::Membership& membership() const { return *membership_; }
  bool ended() const { return membership_->end.has_value(); }
  rpc::Endpoint& control() { return control_; }

 protected:
  NodeProcess(Simulation& simulation, Network& network, Config config, const std::string& host);
  rpc::Endpoint& NewLoop() { return AddLoop(network_.NewTransport(host(), alive())); }

  Network& network_;
  const Config config_;
  rpc::Endpoint& control_;
  std::shared_ptr<const cluster::Membership> membership_ = std::make_shared<cluster::Membership>();
};

class SchedulerProcess final : public NodeProcess {
 public:
  SchedulerProcess(Simulation& simulation, Network& network, const Config& config,
                   scheduler::State state);

  void Abort(const Status& cause) {
    control_.loop().Post([this, cause] { scheduler_->Abort(cause); });
  }

 private:
  void Begin(scheduler::State state);

  std::optional<scheduler::Recovery> recovery_;
  std::optional<scheduler::Scheduler> scheduler_;
  std::optional<ps::Coordinator> coordinator_;
};

class MemberProcess : public NodeProcess {
 public:
  // Sends the scheduler a Finish, a Leave or an Abort.
  void Tell(rpc::Method method, const std::string& reason = "");

 protected:
  MemberProcess(Simulation& simulation, Network& network, const Config& config,
                const std::string& host);
  void Register(std::vector<uint16_t> lane_ports, const cluster::MembershipListener& listener);

  // Asks the scheduler on the control loop, and runs `answered` on the main loop.
  cluster::Canceller Ask(const cluster::Question& question,
                         cluster::SchedulerClient::Answered answered);

  rpc::Endpoint& main_;
  std::optional<cluster::Member> member_;
};

class ServerProcess final : public MemberProcess {
 public:
  ServerProcess(Simulation& simulation, Network& network, const Config& config,
                const std::string& host);
  ~ServerProcess() override { Silence(); }

  ps::Replica* Find(const fb::Copy& copy, uint32_t partition);

 private:
  const store::OptimizerRegistry optimizers_;
  std::vector<rpc::Endpoint*> lane_endpoints_;
  std::deque<std::optional<ps::Lane>> lanes_;
};

}  // namespace gradwire::sim
