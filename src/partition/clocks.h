// What follows from the Clocks of several partitions.
#pragma once

#include <cstdint>

#include "cluster/view.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

// Raises `highest` to what `clocks` has, and adds its failed steps.
void MergeClocks(const fb::ClocksT& clocks, fb::ClocksT& highest);

// All zeros for a rank or a group that `clocks` does not have.
fb::RankClock ClockOf(const fb::ClocksT& clocks, int rank);
// The rank's clock, moved on to the step of the slowest other worker of its group if it is behind.
fb::RankClock BesideOthers(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank);
uint64_t AppliedBy(const fb::ClocksT& clocks, int group);
// How many of a worker's steps a checkpoint that is taken at `clocks` holds.
uint64_t SavedSteps(const fb::ClocksT& clocks, const cluster::Layout& layout, int rank);

// A failed step that a worker had a part in and has not been told of, or null. A worker that was
// dropped is past telling. `view` has every member.
const fb::FailedStepT* UntoldStep(const fb::ClocksT& clocks, const cluster::View& view);
Status CauseOf(const fb::FailedStepT& failed);

}  // namespace gradwire::ps
