#include "os/cpus.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/stat.h>

#include <fstream>

#include "base/bytes.h"
#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// The kernel's form of a set, such as "0-3,8".
CpuSet read_set(const std::string& path) {
  std::string text;
  std::ifstream(path) >> text;
  CpuSet set;
  for (const std::string_view range : split(text, ",")) {
    const size_t last = parse_number<size_t>(range.substr(range.find('-') + 1)).value_or(0);
    const size_t first = parse_number<size_t>(range.substr(0, range.find('-'))).value_or(SIZE_MAX);
    for (size_t member = first; member <= last && member < set.size(); ++member) set.set(member);
  }
  return set;
}

int32_t lowest_of(const CpuSet& set) {
  size_t lowest = 0;
  while (lowest < set.size() && !set[lowest]) ++lowest;
  return int32_t(lowest);
}

// Where there is no limit, version 2 has "max" and version 1 has -1.
CpuQuota quota_of_group(const std::string& folder, bool is_version_2) {
  double time = 0;
  double period = 0;
  std::ifstream(folder + (is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us")) >> time >> period;
  if (time > 0 && !is_version_2) std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  struct stat status{};
  if (time <= 0 || period <= 0 || stat(folder.c_str(), &status) != 0) return {};
  return {status.st_ino, time / period};
}

}  // namespace

CpuSet usable_cpus() {
  cpu_set_t mask;
  CpuSet cpus;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return cpus.set();  // More CPUs than the mask holds.
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = CPU_ISSET(cpu, &mask);
  return cpus;
}

// A line is "number:controllers:path". A container may see only the end of its path, mounted as the root.
CpuQuota read_cpu_quota(const std::string& groups_file, const std::string& mount) {
  CpuQuota tightest;
  std::ifstream groups(groups_file);
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && std::ranges::count(split(controllers, ","), "cpu") == 0) continue;
    const std::string root = controllers.empty() ? mount : mount + "/cpu";
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      const CpuQuota quota = quota_of_group(root + path, controllers.empty());
      if (quota.group != 0 && (tightest.group == 0 || quota.cores <= tightest.cores)) tightest = quota;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

CpuQuota cpu_quota() {
  return recent_value([] { return read_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"); });
}

// sysconf sums all of a processor's chiplets; this is the cache that one core can use.
size_t last_level_cache_bytes() {
  static const size_t bytes = [] {
    size_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    return kibibytes != 0 ? kibibytes * kKiB : 32 * kMiB;
  }();
  return bytes;
}

CpuPlace locate_cpus(const CpuSet& cpus, const std::string& system_folder) {
  const auto holds_all = [&](const CpuSet& set) { return (cpus & ~set).none(); };
  CpuPlace place;
  const CpuSet nodes = read_set(system_folder + "/node/online");
  for (size_t node = 0; node < nodes.size() && place.numa_node < 0; ++node) {
    if (nodes[node] && holds_all(read_set(fmt::format("{}/node/node{}/cpulist", system_folder, node))))
      place.numa_node = int32_t(node);
  }
  const CpuSet cache =
      read_set(fmt::format("{}/cpu/cpu{}/cache/index3/shared_cpu_list", system_folder, lowest_of(cpus)));
  if (holds_all(cache)) place.cache = lowest_of(cache);
  return place;
}

}  // namespace unisono::impl
