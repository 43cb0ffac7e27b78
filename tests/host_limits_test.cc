#include "runtime/host_limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <fstream>

namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

// `files` lie under /sys/fs/cgroup.
template <typename Read>
auto limit_with(const Read& read, const std::string& groups, const Files& files) {
  const std::filesystem::path root = testing::TempDir() + "quota" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  };
  write("proc/self/cgroup", groups);
  write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1000 kB\nMemAvailable: 8000 kB");
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  const auto limit = read(root);
  std::filesystem::remove_all(root);
  return limit;
}

int quota_with(const std::string& groups, const Files& files) {
  return limit_with(fh::cpu_quota, groups, files);
}

TEST(SpareMemory, IsTheLeastOfTheHostsAndEachGroups) {
  EXPECT_EQ(limit_with(fh::spare_memory, "0::/", {{"memory.max", "max"}}), 8000 * 1024);
  EXPECT_EQ(limit_with(fh::spare_memory, "0::/pod/a",
                       {{"pod/memory.max", "5000"},
                        {"pod/memory.stat", "file 3000\nanon 1500"},
                        {"pod/a/memory.max", "4000"}}),
            3500);
  EXPECT_EQ(limit_with(fh::spare_memory, "3:memory:/docker/1f",
                       {{"memory/memory.limit_in_bytes", "7000"},
                        {"memory/memory.stat", "rss 1\ntotal_rss 2000"}}),
            5000);
}

TEST(CpuQuota, IsRoundedUpToWholeProcessors) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "1000 100000"}}), 1);
}

TEST(CpuQuota, IsTheLeastOfTheGroupAndItsAncestors) {
  EXPECT_EQ(quota_with("0::/pod/a:b", {{"pod/cpu.max", "400000 100000"},
                                       {"pod/a:b/cpu.max", "max 100000"},
                                       {"other/cpu.max", "100000 100000"}}),
            4);
  EXPECT_EQ(quota_with("0::/pod/a",
                       {{"pod/cpu.max", "400000 100000"}, {"pod/a/cpu.max", "150000 50000"}}),
            3);
}

TEST(CpuQuota, Version1MayMountTheContainersGroupAsTheRoot) {
  const Files files = {{"cpu/cpu.cfs_quota_us", "600000"},
                       {"cpu/cpu.cfs_period_us", "100000"},
                       {"cpu/set/cpu.cfs_quota_us", "100000"},
                       {"cpu/set/cpu.cfs_period_us", "100000"}};
  EXPECT_EQ(quota_with("5:cpuset:/set\n4:cpu,cpuacct:/docker/1f\n0::/", files), 6);
}

TEST(CpuQuota, IsAbsentWhereNoneCanBeRead) {
  EXPECT_EQ(quota_with("", {}), INT_MAX);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), INT_MAX);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "100000 0"}}), INT_MAX);
  EXPECT_EQ(
      quota_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
      INT_MAX);
}

}  // namespace
