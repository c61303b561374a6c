#pragma once

#include <memory>

#include "calls/operations.h"
#include "cluster/scheduler_client.h"

namespace gradwire::internal {

// A connection to a job's scheduler, from outside the job. One thread at a time may use it.
class OperatorLink {
 public:
  // Only the first question finds out whether a scheduler is there.
  static Result<std::unique_ptr<OperatorLink>> Open(Config config, Access access = Access::kFull);
  OperatorLink(std::unique_ptr<Context> context, std::unique_ptr<LoopThread> thread,
               const Address& scheduler, Access access);
  ~OperatorLink() { thread_->driver.Join(); }

  const Config& config() const { return context_->config; }
  bool in_child() const { return context_->fork.in_child(); }
  // Blocks. It gives up after `message_timeout` without a word from the scheduler.
  Result<Buffer> Ask(cluster::Question question);
  // Only the job knows whether it has the user's own secret, or none. So unless the settings name a
  // secret, a link that is refused is replaced by one of the other kind.
  static Result<Buffer> AskWithOrWithoutSecret(std::unique_ptr<OperatorLink>& link,
                                               const cluster::Question& question);

 private:
  const Access access_;
  const std::unique_ptr<Context> context_;
  const std::unique_ptr<LoopThread> thread_;
  Operations operations_{*context_, *thread_};
  cluster::SchedulerClient client_;
};

}  // namespace gradwire::internal
