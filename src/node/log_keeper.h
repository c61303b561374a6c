#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/vitals.h"
#include "cluster/view.h"
#include "rpc/endpoint.h"

namespace gradwire::internal {

// Looks after one node's log, on its control loop: it writes the totals and the vitals, follows the
// operator's orders, and dumps the rings of recent messages.
class LogKeeper {
 public:
  // `tracers` has the tracer of each of the node's loops.
  LogKeeper(rpc::Endpoint& control, std::vector<const rpc::Tracer*> tracers);

  void OnMembership(const cluster::Membership& membership);

 private:
  void Tick();
  void LogTotals();
  void Dump(LogLevel level, std::string_view reason);

  World& world_;
  const std::vector<const rpc::Tracer*> tracers_;
  Vitals vitals_;
  const Time began_;
  Time totals_due_;
  uint32_t signals_seen_;
  std::optional<uint32_t> dumps_seen_;
  rpc::Timer timer_;
};

}  // namespace gradwire::internal
