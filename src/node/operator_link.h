#pragma once

#include <memory>
#include <optional>

#include "cluster/scheduler_client.h"
#include "node/operations.h"

namespace gradwire::internal {

// A connection to a job's scheduler, from outside the job. For one thread at a time.
class OperatorLink {
 public:
  // Only the first question finds out whether a scheduler is there.
  static Result<std::unique_ptr<OperatorLink>> Open(Config config);
  OperatorLink(const Config& config, std::shared_ptr<net::Network> network);
  OperatorLink(const OperatorLink&) = delete;
  OperatorLink& operator=(const OperatorLink&) = delete;
  ~OperatorLink();

  const Config& config() const { return context_.config; }
  bool in_child() const { return context_.fork.in_child(); }
  // Blocks. It gives up after `message_timeout` without a word from the scheduler.
  Result<Buffer> Ask(cluster::Question question);

 private:
  Context context_;
  std::unique_ptr<LoopThread> station_;
  std::optional<Operations> operations_;
  std::optional<cluster::SchedulerClient> client_;
};

}  // namespace gradwire::internal
