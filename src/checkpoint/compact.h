#pragma once

#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// Commits a whole checkpoint under `folder` that restores as `chain` does. In the chain's own
// series it takes the chain's place in the order, so it hides no later save. No job prunes it. It
// holds the rows of one partition in memory at a time.
Result<Checkpoint> Compact(Disk& disk, const Checkpoint& chain, const std::string& folder);

}  // namespace gradwire::checkpoint
