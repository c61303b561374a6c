#pragma once

#include <memory>
#include <string_view>

#include "gradwire/cluster.h"
#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

// An operator's connection to a job's scheduler. It is no member of the job. For one thread at a
// time; each call fails after `message_timeout` without an answer.
class Admin {
 public:
  // Uses `scheduler` and `secret_file` of the settings.
  static Result<std::unique_ptr<Admin>> Connect(const Config& config);
  Admin(const Admin&) = delete;
  Admin& operator=(const Admin&) = delete;
  ~Admin();

  Result<JobStatus> GetStatus();
  // Moves every partition off a server, which then exits. Blocks until they have moved.
  Status Drain(NodeId server);
  // Ends the job, as Node::Abort does.
  Status Abort(std::string_view reason);
  // Sets `verbosity` and `log_sample` on every node, and on those that join later.
  Status SetVerbosity(int verbosity, int sample = 1);
  // Has every node write its recent messages to its log. It does not wait for them to.
  Status DumpRecentMessages();

 private:
  class Connection;
  explicit Admin(std::unique_ptr<Connection> connection);
  std::unique_ptr<Connection> connection_;
};

}  // namespace gradwire
