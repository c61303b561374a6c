#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gradwire::sim {

struct Report {
  std::string violation;  // Empty if every promise held.
  // If not, the job lost every copy of a partition or had no server to hand one to, and said so.
  bool finished = false;
  uint64_t digest = 0;
  std::map<std::string, int> faults;  // How many of each kind struck.
};

// Draws a job and its faults from `seed`, runs it, heals it, and audits it.
Report RunScenario(uint64_t seed, bool verbose = false);

}  // namespace gradwire::sim
