#pragma once

#include <memory>
#include <optional>

#include "base/log.h"
#include "gradwire/status.h"
#include "net/secret.h"
#include "net/transport.h"

namespace gradwire::net {

struct NetworkOptions {
  int io_threads = 1;
  std::optional<Secret> secret;
  bool encrypt = false;
  // Data between this network's own transports goes over inproc://, and to other processes on this
  // host through shared memory.
  bool share_memory = true;
  // Every connection goes over inproc://, and a port is only a name.
  bool in_process = false;
};

// Which of one transport's connections may move to direct links. Both ends must agree.
struct LinkPolicy {
  DirectLinks direct = DirectLinks::kNone;
  bool serves_tables = false;  // The transport is a lane's, so its callers bring table traffic.
};

// A ZeroMQ context, which the nodes of one process may share. Any thread may use it.
class Network {
 public:
  static Result<std::shared_ptr<Network>> Create(const NetworkOptions& options);
  virtual ~Network() = default;

  virtual const NetworkOptions& options() const = 0;
  // The transport keeps the network alive. Under `encrypt` it makes no direct links.
  virtual Result<std::unique_ptr<Transport>> NewTransport(Logger& log, LinkPolicy policy = {}) = 0;
};

}  // namespace gradwire::net
