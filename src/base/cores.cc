#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace gradwire {
namespace {

bool ListsCpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// Lines are "number:controllers:path", and version 2 lists no controllers.
std::filesystem::path OwnCgroup(const std::string& root, bool version2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(file, number, ':') &&
                                              std::getline(file, controllers, ':') &&
                                              std::getline(file, path);) {
    if (version2 ? controllers.empty() : ListsCpu(controllers)) return path;
  }
  return {};
}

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
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, top, mounted_at, type, options;
    fields >> skipped >> skipped >> skipped >> top >> mounted_at;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && ListsCpu(options))) continue;

    // A container often has only its own part of the tree mounted.
    const auto below = OwnCgroup(root, version2).lexically_relative(top);
    if (below.empty() || *below.begin() == "..") continue;
    std::filesystem::path folder = root + mounted_at;
    for (const auto& name : "." / below) {
      const auto quota = QuotaIn(folder /= name, version2);
      if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
    }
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
