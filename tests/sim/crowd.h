// A large job that does no training, to count what it costs the scheduler.
#pragma once

#include <cstdint>

namespace gradwire::sim {

struct Crowd {
  int workers = 1;
  int servers = 1;
  // The restart comes in the middle of the look-ups and the barrier.
  bool scheduler_restarts = false;
};

// The scheduler's totals, divided by the number of nodes.
struct CostPerNode {
  double requests = 0;  // Each request has one reply.
  double bytes_sent = 0;
  double bytes_received = 0;
  double bytes_stored = 0;
};

// The nodes start. Each worker looks up the next, passes a barrier and finishes. Each phase is
// spread over a second, so that few requests reach the scheduler together. Throws if a call fails.
CostPerNode RunCrowd(const Crowd& crowd);

}  // namespace gradwire::sim
