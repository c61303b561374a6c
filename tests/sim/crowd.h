// A large job that does no training, to count what it costs the scheduler.
#pragma once

#include <cstdint>

namespace gradwire::sim {

struct Crowd {
  int workers = 1;
  int servers = 1;
  // In the middle of the look-ups and the barrier.
  bool scheduler_restarts = false;
};

// The scheduler's totals, divided by the number of nodes.
struct CostPerNode {
  double requests = 0;  // Each has one reply.
  double bytes_sent = 0;
  double bytes_received = 0;
  double bytes_stored = 0;
};

// The nodes start. Each worker looks up the next, passes a barrier and finishes. Each of these is
// spread over a second, so that the scheduler has few to deal with together. Throws if any fails.
CostPerNode RunCrowd(const Crowd& crowd);

}  // namespace gradwire::sim
