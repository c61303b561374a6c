#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/kernel_files.h"

namespace gradwire {
namespace {

// No limit is written as "max" in version 2, and as -1 in version 1.
std::optional<double> QuotaIn(const std::filesystem::path& folder, bool version2) {
  const auto words = WordsOfFile(folder / (version2 ? "cpu.max" : "cpu.cfs_quota_us"));
  const auto quota = static_cast<double>(CountAt(words, 0));
  const auto period = static_cast<double>(
      version2 ? CountAt(words, 1) : CountAt(WordsOfFile(folder / "cpu.cfs_period_us"), 0));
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
