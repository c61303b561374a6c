#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "client/client.h"

namespace gradwire::ps {

// Brings all partitions to one opinion of the workers' steps, from the scheduler: it reads every
// partition's clocks, and then tells each the highest. It can be repeated after any failure.
struct Leveling {
  // Which workers `raised` are to catch up with.
  enum class Scope : uint8_t {
    kJob,
    // Those of their own group that have gone or are raised, and only if a table is synchronous.
    kSynchronousGroup,
  };
  struct Leveled {
    fb::ClocksT clocks;           // The highest, afterwards.
    std::vector<uint64_t> steps;  // By worker group: where those that were raised now are.
  };

  // These leave the quorum. A step that one of them has sealed anywhere is sealed everywhere.
  std::vector<fb::Departure> gone;
  // These wait for the result, and give empty steps to catch up.
  std::vector<int> raised;
  Scope scope = Scope::kJob;
  std::optional<Duration> timeout;  // For each of the two calls.
};

void Level(Client& client, const cluster::Layout& layout, Leveling leveling,
           std::function<void(Result<Leveling::Leveled>)> done);

}  // namespace gradwire::ps
