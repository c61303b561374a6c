#pragma once

#include <memory>
#include <string_view>

#include "gradwire/cluster.h"
#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

// An operator's connection to a job's scheduler. An Admin is not a member of the job, and one
// thread at a time may use it. Each call blocks, and gives kDeadlineExceeded after
// `message_timeout` without an answer, or kPermissionDenied if the secret is not the job's.
class Admin {
 public:
  // Uses `scheduler` and `secret_file` of the settings. Only the first call finds out whether a
  // scheduler is there.
  static Result<std::unique_ptr<Admin>> Connect(const Config& config);
  Admin(const Admin&) = delete;
  Admin& operator=(const Admin&) = delete;
  ~Admin();

  // Each node's figures are as old as its last heartbeat.
  Result<JobStatus> GetStatus();
  // Moves every partition off a server, which then exits. Blocks until they have moved, however
  // long that takes. Gives kFailedPrecondition if no other server can take them.
  Status Drain(NodeId server);
  // Ends the job, as Node::Abort does.
  Status Abort(std::string_view reason);
  // Sets `verbosity` and `log_sample` on every node, and on those that join later.
  Status SetVerbosity(int verbosity, int sample = 1);
  // Asks every node to write its recent messages to its log, and does not wait for the writing.
  Status DumpRecentMessages();

 private:
  class Connection;
  explicit Admin(std::unique_ptr<Connection> connection);
  std::unique_ptr<Connection> connection_;
};

}  // namespace gradwire
