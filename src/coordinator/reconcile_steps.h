#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "client/client.h"

namespace gradwire::ps {

// Whom the raised workers catch up with: the gone and raised workers of the whole job, or those of
// their own group, and in that case only if a table is synchronous.
enum class CatchUpWith : uint8_t { kJob, kSynchronousGroup };

struct ReconcileOptions {
  // These workers leave the quorum. A step that one has sealed anywhere is sealed everywhere.
  std::vector<fb::Departure> gone;
  std::vector<int> raised;  // These ranks wait for the result, and give empty steps to catch up.
  CatchUpWith scope = CatchUpWith::kJob;
  std::optional<Duration> timeout;  // It applies to each of the two calls.
};

struct ReconciledSteps {
  fb::ClocksT clocks;           // The highest clocks of any partition, afterwards.
  std::vector<uint64_t> steps;  // For each worker group, the step that its raised workers are in.
};

// Makes all partitions agree on the workers' steps: a Survey reads every partition's clocks, and a
// Level tells each partition the highest. It can be repeated after any failure.
void ReconcileSteps(Client& client, const cluster::Layout& layout, const ReconcileOptions& options,
                    const std::function<void(Result<ReconciledSteps>)>& done);

}  // namespace gradwire::ps
