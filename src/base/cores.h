#pragma once

#include <optional>
#include <string>

namespace gradwire {

// The cores that this process can keep busy: those of its affinity mask, or fewer if a cgroup's
// quota says so. At least 1. It reads several files, so keep the answer.
int AvailableCores();

// The tightest CPU quota of this process's cgroups and their parents, in cores. `root` is put
// before every path that is read.
std::optional<double> CgroupQuota(const std::string& root = {});

}  // namespace gradwire
