// Decides where a node listens, and whether it may.
#pragma once

#include <optional>
#include <string>

#include "base/log.h"
#include "gradwire/config.h"
#include "net/host.h"

namespace gradwire::internal {

struct Binding {
  std::string bind_host;
  std::string advertise_host;
};

// `scheduler` is unset only on a scheduler that cannot resolve its own name, which may be that of a
// service in front of it. Refuses any host but loopback, unless there is a `secret_file` or the
// user has said that none is wanted.
Result<Binding> ChooseBinding(const Config& config,
                              const std::optional<net::SocketAddress>& scheduler);

// Fails if the process may open too few files, since a listener without descriptors spins in
// silence. `lanes` counts a server's own lanes, or all the lanes that a worker calls.
Status CheckDescriptorLimit(const Config& config, int lanes);

// Returns `direct_links`, or none on the scheduler and on a node whose links might take descriptors
// that ZeroMQ needs. `lanes` counts a server's own lanes.
DirectLinks UsableDirectLinks(const Config& config, int lanes, Logger& log);

}  // namespace gradwire::internal
