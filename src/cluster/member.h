#pragma once

#include <optional>

#include "cluster/scheduler_client.h"
#include "cluster/view.h"

namespace gradwire::cluster {

// A worker's or server's place in its job: it registers, sends heartbeats, and follows the view.
class Member {
 public:
  // `self` says where this node listens. `mark` is as in a Registration.
  Member(rpc::Endpoint& endpoint, const Config& config, const Address& scheduler, MemberRecord self,
         MembershipListener listener, std::string mark = {});

  SchedulerClient& client() { return client_; }
  // A later membership will follow these members too.
  void Follow(const NodeSet& interest);
  // Tells the scheduler that this node is going, and then ends with `outcome`.
  void Quit(const Status& outcome);

 private:
  void OnRegistered(const Result<Buffer>& reply);
  void CheckStart();
  void SendHeartbeat();
  void OnHeartbeat(Duration sent_at, const NodeSet& added, const Result<rpc::Message>& reply);
  void OnSilence(const Status& cause);
  void SuspectScheduler(std::string_view cause);
  void MeasureClock(Duration sent_at, const fb::HeartbeatReplyT& reply);
  void End(const Status& outcome);
  void Publish();

  rpc::Endpoint& endpoint_;
  Logger& log_;
  const Config& config_;
  const MembershipListener listener_;
  SchedulerClient client_;
  Membership membership_;
  NodeSet wanted_;  // And not followed yet.
  const Time began_;
  Time heard_;
  bool registered_ = false;
  bool scheduler_recovers_ = false;
  bool quitting_ = false;
  std::optional<Duration> clock_offset_;
  std::chrono::duration<double> clock_margin_{};
  std::optional<LongWait> wait_;  // For the start, or for the scheduler's return.
  rpc::Timer start_timer_;
  rpc::Timer retry_timer_;
  rpc::ScopedCall heartbeat_;
};

}  // namespace gradwire::cluster
