#pragma once

#include <vector>

#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire {

// The settings of each node that this process runs: just `config`, unless it names a process of the
// topology. Then they are that process's workers and servers, and only the first may host the
// scheduler. A pinned port goes to the first, and the others take the ports after it.
Result<std::vector<Config>> NodesOfProcess(const Config& config);

// Given settings with no scheduler, fails if they make this process one of several.
Status CheckMayRunAlone(const Config& config);

// The settings of the scheduler of the job that `member` belongs to.
Config SchedulerOf(Config member);

}  // namespace gradwire
