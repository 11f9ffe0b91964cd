#include "os/adapters.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "os/descriptor.h"

namespace unisono::impl {
namespace {

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(folder, absent), {});
  std::ranges::sort(entries);
  return entries;
}

}  // namespace

// /sys shows the interfaces of the namespace that mounted it, which need not be this thread's.
std::optional<double> link_rate_of(const std::string& interface) {
  const Descriptor probe([] { return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  ethtool_cmd link{.cmd = ETHTOOL_GSET};
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&link);
  if (ioctl(probe.get(), SIOCETHTOOL, &request) != 0) return std::nullopt;
  const auto megabits = int32_t(uint32_t{link.speed_hi} << 16 | link.speed);
  return megabits > 0 ? std::optional(megabits * 1e6 / 8) : std::nullopt;
}

std::vector<RdmaPort> active_rdma_ports(const std::vector<std::string>& interfaces, const std::string& folder) {
  const auto is_named = [&](const std::filesystem::path& interface) {
    return std::ranges::count(interfaces, lowercase(interface.filename().string()), lowercase) != 0;
  };
  std::vector<RdmaPort> ports;
  for (const std::filesystem::path& adapter : entries_of(folder)) {
    if (!interfaces.empty() && std::ranges::none_of(entries_of(adapter / "device/net"), is_named)) continue;
    for (const std::filesystem::path& port : entries_of(adapter / "ports")) {
      constexpr int kActive = 4;
      int state = 0;
      double gigabits = 0;
      std::ifstream(port / "state") >> state;    // "4: ACTIVE"
      std::ifstream(port / "rate") >> gigabits;  // "100 Gb/sec (4X EDR)"
      if (state == kActive)
        ports.push_back({adapter.filename().string() + ':' + port.filename().string(), gigabits * 1e9 / 8});
    }
  }
  return ports;
}

}  // namespace unisono::impl
