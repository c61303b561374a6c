#pragma once

#include <optional>

#include "cluster/scheduler_client.h"
#include "cluster/view.h"

namespace gradwire::cluster {

// Registers a worker or server with the scheduler, sends its heartbeats, and keeps its Membership.
class Member {
 public:
  // `self` says where this node listens. `mark` is the field of that name in fb::Registration.
  Member(rpc::Endpoint& endpoint, const Config& config, const Address& scheduler, MemberRecord self,
         MembershipListener listener, std::string mark = {});

  SchedulerClient& client() { return client_; }
  // Asks that later memberships include the records of `members` too.
  void Follow(const NodeSet& members);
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
  Logger& log_ = endpoint_.world().log;
  const Config& config_;
  const MembershipListener listener_;
  SchedulerClient client_;
  Membership membership_;
  NodeSet wanted_;  // The members that Follow has asked for and the view lacks.
  const Time began_ = endpoint_.loop().Now();
  Time heard_;                                     // When the scheduler last answered.
  std::pair<uint64_t, uint32_t> tables_reported_;  // The version of the TableStats, and the term.
  bool registered_ = false;
  bool scheduler_recovers_ = false;  // The scheduler stores its state, so it may be restarted.
  bool quitting_ = false;
  std::optional<Duration> clock_offset_;  // The scheduler's clock minus ours, as last logged.
  std::chrono::duration<double> clock_margin_{};  // The possible error of clock_offset_.
  std::optional<LongWait> wait_;  // Logs the wait for the job's start or the scheduler's return.
  rpc::Timer start_timer_{endpoint_.loop()};
  rpc::Timer retry_timer_{endpoint_.loop()};
  rpc::ScopedCall heartbeat_;  // The pending heartbeat, or the goodbye that replaces it.
};

}  // namespace gradwire::cluster
