#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/cgroups.h"

namespace gradwire {
namespace {

// No limit is written as "max" in version 2, and as -1 in version 1.
std::optional<double> QuotaIn(const std::filesystem::path& folder, bool version2) {
  double quota = 0;
  double period = 0;
  if (version2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> CgroupQuota(const std::string& root) {
  std::optional<double> tightest;
  for (const Cgroup& cgroup : OwnCgroups("cpu", root)) {
    const auto quota = QuotaIn(cgroup.folder, cgroup.version2);
    if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

int AvailableCores() {
  // The call fails if the mask is smaller than the kernel's, which may have 8,192 bits.
  std::array<cpu_set_t, 8> mask{};
  const bool known = ::sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const double cores = known ? CPU_COUNT_S(sizeof mask, mask.data()) : 1;
  return std::max(1, static_cast<int>(std::min(cores, CgroupQuota().value_or(cores))));
}

}  // namespace gradwire
