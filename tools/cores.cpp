#include "cores.h"

#include <fmt/core.h>

#include <fstream>
#include <map>

namespace unisono::tools {
namespace {

using Core = std::vector<int>;  // Its hardware threads.

// Ordered by socket, so that neighbouring ranks share a cache.
std::vector<Core> usable_cores() {
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) != 0) return {};
  std::map<std::pair<int, int>, Core> by_place;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &usable)) continue;
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", cpu);
    std::pair place{0, cpu};
    std::ifstream(folder + "physical_package_id") >> place.first;
    std::ifstream(folder + "thread_siblings_list") >> place.second;
    by_place[place].push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(by_place.size());
  for (auto& [place, core] : by_place) cores.push_back(std::move(core));
  return cores;
}

}  // namespace

std::vector<cpu_set_t> share_cpus(int ranks) {
  std::vector<Core> units = usable_cores();
  if (int(units.size()) < ranks) {
    std::vector<Core> threads;
    for (const Core& core : units) {
      for (const int cpu : core) threads.push_back({cpu});
    }
    units = threads;
  }
  const size_t each = units.size() / ranks;
  std::vector<cpu_set_t> shares(each == 0 ? 0 : ranks);
  for (size_t unit = 0; unit < each * ranks; ++unit) {
    for (const int cpu : units[unit]) CPU_SET(cpu, &shares[unit / each]);
  }
  return shares;
}

}  // namespace unisono::tools
