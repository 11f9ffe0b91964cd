// The processors of this machine.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>

namespace unisono::impl {

using CpuSet = std::bitset<1024>;

// The CPUs that the calling thread may run on.
CpuSet usable_cpus();

// The tightest limit that this process's control groups put on its processor time, as a container's does.
struct CpuQuota {
  uint64_t group = 0;  // Equal for the processes of a machine that share it. Zero if there is no limit.
  double cores = 0;
};

CpuQuota cpu_quota();
CpuQuota read_cpu_quota(const std::string& groups_file, const std::string& mount);

size_t last_level_cache_bytes();

// Where a set of CPUs lies. Each part is named by a number, which is negative if the set spans several.
struct CpuPlace {
  int32_t numa_node = -1;
  int32_t cache = -1;  // The last level.
};

CpuPlace locate_cpus(const CpuSet& cpus, const std::string& system_folder = "/sys/devices/system");

}  // namespace unisono::impl
