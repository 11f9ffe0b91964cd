// The processors of this machine.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>

namespace unisono::impl {

using CpuSet = std::bitset<1024>;

// The CPUs that the calling thread may run on.
CpuSet usable_cpus();

size_t last_level_cache_bytes();

// Where a set of CPUs lies. Each part is named by a number, which is negative if the set spans several.
struct CpuPlace {
  int32_t numa_node = -1;
  int32_t cache = -1;  // The last level.
};

CpuPlace locate_cpus(const CpuSet& cpus, const std::string& system_folder = "/sys/devices/system");

}  // namespace unisono::impl
