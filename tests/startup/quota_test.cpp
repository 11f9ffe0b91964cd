// A container's processor quota, from control groups' files that the test makes up.

#include "os/cpus.h"
#include "startup/common.h"

namespace unisono::testing {
namespace {

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text << '\n';
}

impl::CpuQuota quota_in(const std::string& groups) {
  write_file("/tmp/groups", groups);
  return impl::read_cpu_quota("/tmp/groups", "/tmp/mount");
}

TEST(Quota, IsTheTightestOnTheWayToTheRoot) {
  Hosts::run(0, false, [](const Hosts& /*hosts*/) {
    mount_empty("/tmp");
    write_file("/tmp/mount/pod/cpu.max", "250000 100000");
    write_file("/tmp/mount/pod/free/cpu.max", "max 100000");
    write_file("/tmp/mount/pod/loose/cpu.max", "400000 100000");
    write_file("/tmp/mount/pod/tight/cpu.max", "25000 50000");
    EXPECT_EQ(quota_in("0::/").group, 0);
    EXPECT_EQ(quota_in("0::/pod/free").cores, 2.5);
    EXPECT_EQ(quota_in("0::/pod/tight").cores, 0.5);
    EXPECT_EQ(quota_in("0::/pod/loose").group, quota_in("0::/pod/free").group);
    EXPECT_NE(quota_in("0::/pod/tight").group, quota_in("0::/pod/free").group);

    // Version 1, in a container that sees its own group as the root.
    const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f3a\n0::/";
    write_file("/tmp/mount/cpu/cpu.cfs_period_us", "100000");
    write_file("/tmp/mount/cpu/cpu.cfs_quota_us", "-1");
    EXPECT_EQ(quota_in(groups).group, 0);
    write_file("/tmp/mount/cpu/cpu.cfs_quota_us", "300000");
    EXPECT_EQ(quota_in(groups).cores, 3);
  });
}

TEST(Quota, CountsAsTheCores) {
  if (impl::usable_cpus().count() < 2 || !std::filesystem::exists("/sys/fs/cgroup"))
    GTEST_SKIP() << "it needs two cores and control groups";
  Hosts::run(0, false, [](const Hosts& /*hosts*/) {
    mount_empty("/sys/fs/cgroup");
    const auto log_with = [](const std::string& quota) {
      write_file("/sys/fs/cgroup/cpu.max", quota + " 100000");
      write_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota);
      write_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
      return shell(
                 "export UNISONO_LOG=info WORLD_SIZE=2 UNISONO_ADDRESS=@job; RANK=0 several_worlds & RANK=1 "
                 "several_worlds; wait")
          .output;
    };
    EXPECT_THAT(log_with("150000"), HasSubstr("they do not spin"));
    EXPECT_THAT(log_with("200000"), AllOf(HasSubstr("rank 1 of 2: 1"), Not(HasSubstr("they do not spin"))));
  });
}

}  // namespace
}  // namespace unisono::testing
