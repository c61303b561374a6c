// Combines the Clocks that several partitions report, and answers questions about the result.
#pragma once

#include <cstdint>

#include "cluster/view.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

// Raises each clock in `highest` to the one in `clocks`, and adds the failed steps of `clocks`.
void MergeClocks(const fb::ClocksT& clocks, fb::ClocksT& highest);

// ClockOf and AppliedBy give zeros for a rank or a group that `clocks` does not have.
fb::RankClock ClockOf(const fb::ClocksT& clocks, int rank);
uint64_t AppliedBy(const fb::ClocksT& clocks, int group);
// The rank's clock, moved on to the step of the slowest other worker of its group if it is behind.
fb::RankClock BesideOthers(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank);
// How many of a worker's steps a checkpoint that is taken at `clocks` holds.
uint64_t SavedSteps(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank);

// A failed step that a worker had a part in and has not been told of, or null. A worker that was
// dropped does not count. `view` must have every member.
const fb::FailedStepT* UntoldStep(const fb::ClocksT& clocks, const cluster::View& view);
Status CauseOf(const fb::FailedStepT& failed);

}  // namespace gradwire::ps
