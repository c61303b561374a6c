#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gradwire::sim {

struct Report {
  std::string violation;  // It is empty if every promise held.
  uint64_t digest = 0;
  // How often each kind of fault struck, each feature was used, and a job ended in each way.
  std::map<std::string, int> counts;
};

// Draws a job and its faults from `seed`, runs it, heals it, and audits it. A second job may then
// continue its checkpoint in the same way.
Report RunScenario(uint64_t seed, bool verbose = false);

}  // namespace gradwire::sim
