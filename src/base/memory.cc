#include "base/memory.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/kernel_files.h"
#include "base/limits.h"
#include "base/text.h"

namespace gradwire {
namespace {

// A slab of pages and an arena of malloc's each take up to 64 MiB of address space at once.
constexpr uint64_t kMappingStep = 96 * limits::kMiB;

uint64_t Minus(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

// The number that follows `name`, or 0 if `name` is not among the words.
uint64_t CountAfter(std::span<const std::string> words, std::string_view name) {
  return CountAt(words, std::ranges::find(words, name) - words.begin() + 1);
}

class SystemMemory final : public Memory {
 public:
  explicit SystemMemory(std::string root)
      : root_(std::move(root)), cgroups_(OwnCgroups("memory", root_)) {}

  FreeMemory Free() const override {
    FreeMemory least;
    const auto consider = [&least](const FreeMemory& free) {
      const auto margin = [](const FreeMemory& one) {
        return static_cast<double>(one.bytes) - static_cast<double>(one.reserve());
      };
      if (margin(free) < margin(least)) least = free;
    };
    const auto host = WordsOfFile(root_ + "/proc/meminfo");
    const uint64_t total = CountAfter(host, "MemTotal:") * limits::kKiB;
    const uint64_t swap = CountAfter(host, "SwapFree:") * limits::kKiB;
    if (std::ranges::find(host, "MemAvailable:") != host.end()) {
      consider(
          {(CountAfter(host, "MemAvailable:") * limits::kKiB) + swap, total, "the host's memory"});
    }
    for (const Cgroup& cgroup : cgroups_) {
      const char* file = cgroup.version2 ? "memory.max" : "memory.limit_in_bytes";
      const uint64_t limit = CountAt(WordsOfFile(cgroup.folder / file), 0, UINT64_MAX);
      if (limit < total) consider({FreeIn(cgroup, limit, swap), limit, "its cgroup's limit"});
    }
    const Usage usage = ReadUsage();
    for (const auto& [resource, used, name] :
         {std::tuple(RLIMIT_AS, usage.mapped, "its address space limit (ulimit -v)"),
          std::tuple(RLIMIT_DATA, usage.data, "its data limit (ulimit -d)")}) {
      rlimit limit{};
      if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
      consider({Minus(limit.rlim_cur, used + kMappingStep), limit.rlim_cur, name});
    }
    return least;
  }

  uint64_t Resident() const override { return ReadUsage().resident; }
  void Trim() const override { ::malloc_trim(0); }

 private:
  struct Usage {
    uint64_t mapped = 0;
    uint64_t resident = 0;
    uint64_t data = 0;
  };

  Usage ReadUsage() const {
    const auto pages = WordsOfFile(root_ + "/proc/self/statm");
    const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
    return {CountAt(pages, 0) * page, CountAt(pages, 1) * page, CountAt(pages, 5) * page};
  }

  // Before it kills a process, the kernel drops cached files and uses the cgroup's share of swap.
  static uint64_t FreeIn(const Cgroup& cgroup, uint64_t limit, uint64_t host_swap) {
    const auto count = [&cgroup](const char* file, uint64_t otherwise = 0) {
      return CountAt(WordsOfFile(cgroup.folder / file), 0, otherwise);
    };
    const auto stat = WordsOfFile(cgroup.folder / "memory.stat");
    if (cgroup.version2) {
      const uint64_t cached = CountAfter(stat, "active_file") + CountAfter(stat, "inactive_file") +
                              CountAfter(stat, "slab_reclaimable");
      const uint64_t swap =
          Minus(count("memory.swap.max", UINT64_MAX), count("memory.swap.current"));
      return Minus(limit, Minus(count("memory.current"), cached)) + std::min(swap, host_swap);
    }
    // Version 1 limits memory and swap together.
    const uint64_t cached =
        CountAfter(stat, "total_active_file") + CountAfter(stat, "total_inactive_file");
    return std::min(Minus(limit, Minus(count("memory.usage_in_bytes"), cached)) + host_swap,
                    Minus(count("memory.memsw.limit_in_bytes", UINT64_MAX),
                          Minus(count("memory.memsw.usage_in_bytes"), cached)));
  }

  const std::string root_;
  const std::vector<Cgroup> cgroups_;
};

}  // namespace

uint64_t FreeMemory::reserve() const {
  return std::clamp<uint64_t>(limit / 32, 32 * limits::kMiB, 256 * limits::kMiB);
}

std::string FreeMemory::ToString() const {
  return StrCat(limit_name, " of ", limit / limits::kMiB, " MiB leaves ", bytes / limits::kMiB,
                " MiB");
}

std::unique_ptr<Memory> NewSystemMemory(const std::string& root) {
  return std::make_unique<SystemMemory>(root);
}

}  // namespace gradwire
