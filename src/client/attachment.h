#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "client/client.h"
#include "cluster/scheduler_client.h"

namespace gradwire::ps {

// A reader's client of a running job. The job keeps nothing of a reader, so the reader asks the
// scheduler where the partitions are: once a heartbeat, and more often while a call is slow.
class Attachment {
 public:
  static cluster::Question QuestionAfter(uint64_t version);
  // Takes the reply to QuestionAfter(0). Gives null if the job has yet to start.
  static Result<std::shared_ptr<cluster::Membership>> MembershipIn(const fb::AttachedT& reply);

  // `run` and `membership` come from that reply.
  Attachment(rpc::Endpoint& endpoint, const Config& config, const Address& scheduler, uint64_t run,
             std::shared_ptr<const cluster::Membership> membership);

  // It takes only the calls that IsForReaders allows. They fail once the job has ended.
  Client& client() { return client_; }
  void Close(const Status& cause);

 private:
  void Tick();
  void OnAnswer(const Result<Buffer>& answer);
  Status TakeChanges(const fb::AttachedT& reply);
  // Ends the attachment if every server has gone as well as the scheduler.
  void LookForServers();

  rpc::Endpoint& endpoint_;
  const Config& config_;
  const uint64_t run_;
  std::shared_ptr<const cluster::Membership> membership_;
  cluster::SchedulerClient scheduler_;
  Client client_;
  bool asking_ = false;  // A question or a probe is under way.
  Time asked_at_ = endpoint_.loop().Now();
  rpc::Timer timer_{endpoint_.loop()};
};

}  // namespace gradwire::ps
