// The limits that a host puts on a process's cores and memory.
#include <gtest/gtest.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/cores.h"
#include "base/memory.h"

namespace gradwire {
namespace {

class CgroupTest : public testing::Test {
 protected:
  CgroupTest() { EXPECT_NE(::mkdtemp(root_.data()), nullptr); }
  ~CgroupTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }

  std::string root_ = testing::TempDir() + "gradwire-XXXXXX";
};

TEST_F(CgroupTest, TheTightestOfNestedQuotasCounts) {
  EXPECT_EQ(CgroupQuota(root_), std::nullopt);
  Write("/proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  Write("/proc/self/cgroup", "0::/pods/a:b/task");
  Write("/cg/pods/a:b/task/cpu.max", "max 100000");
  Write("/cg/pods/other/cpu.max", "1000 100000");
  EXPECT_EQ(CgroupQuota(root_), std::nullopt);
  Write("/cg/pods/a:b/task/cpu.max", "800000 100000");
  EXPECT_EQ(CgroupQuota(root_), 8);
  Write("/cg/pods/cpu.max", "125000 50000");
  EXPECT_EQ(CgroupQuota(root_), 2.5);
  Write("/cg/cpu.max", "50000 100000");
  EXPECT_EQ(CgroupQuota(root_), 0.5);
}

TEST_F(CgroupTest, AContainerSeesItsOwnPartOfVersion1) {
  Write("/proc/self/mountinfo",
        "31 22 0:27 /docker/c /cg/set ro - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /docker/c /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct");
  Write("/proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/c\n0::/");
  Write("/cg/cpu/cpu.cfs_period_us", "100000");
  Write("/cg/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(CgroupQuota(root_), std::nullopt);
  Write("/cg/cpu/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(CgroupQuota(root_), 3);
  Write("/proc/self/cgroup", "4:cpu,cpuacct:/docker/another");
  EXPECT_EQ(CgroupQuota(root_), std::nullopt);
}

TEST_F(CgroupTest, FreeMemoryIsWhatTheTightestLimitLeavesOnceCachesAreDropped) {
  Write("/proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\nSwapFree: 0 kB");
  EXPECT_EQ(NewSystemMemory(root_)->Free().ToString(),
            "the host's memory of 8192 MiB leaves 4096 MiB");
  Write("/proc/self/mountinfo", "30 22 0:26 / /cg rw - cgroup2 cgroup2 rw");
  Write("/proc/self/cgroup", "0::/job/task");
  Write("/cg/job/task/memory.max", "max");
  Write("/cg/job/memory.max", std::to_string(1024 << 20));
  Write("/cg/job/memory.current", std::to_string(1000 << 20));
  Write("/cg/job/memory.stat", "anon 5\ninactive_file " + std::to_string(100 << 20));
  EXPECT_EQ(NewSystemMemory(root_)->Free().ToString(),
            "its cgroup's limit of 1024 MiB leaves 124 MiB");

  Write("/proc/self/mountinfo", "32 22 0:28 / /v1 rw - cgroup cgroup rw,memory");
  Write("/proc/self/cgroup", "4:memory:/job");
  Write("/v1/job/memory.limit_in_bytes", std::to_string(512 << 20));
  Write("/v1/job/memory.usage_in_bytes", std::to_string(500 << 20));
  Write("/v1/job/memory.stat", "total_active_file " + std::to_string(8 << 20));
  EXPECT_EQ(NewSystemMemory(root_)->Free().ToString(),
            "its cgroup's limit of 512 MiB leaves 20 MiB");
}

TEST(CoresTest, TheAffinityMaskCounts) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(AvailableCores(), 1);
  }).join();
}

}  // namespace
}  // namespace gradwire
