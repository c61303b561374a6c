#pragma once

#include <optional>
#include <string>

namespace gradwire {

// How many cores this process can keep busy, by its affinity mask and its cgroups' quotas. The
// answer is at least 1 and takes several files to read, so keep it.
int AvailableCores();

// The tightest CPU quota of this process's cgroups and their parents, in cores. `root` is put
// before every path that is read.
std::optional<double> CgroupQuota(const std::string& root = {});

}  // namespace gradwire
