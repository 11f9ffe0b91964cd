// What the system says of a host's network hardware.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace unisono::impl {

// Bytes per second. Virtual interfaces often do not know.
std::optional<double> link_rate_of(const std::string& interface);

// An InfiniBand or RoCE port.
struct RdmaPort {
  std::string name;  // As UCX spells it: mlx5_0:1.
  double rate = 0;   // Bytes per second.
};

// Those whose link is up. With `interfaces`, only those of the same adapters.
std::vector<RdmaPort> active_rdma_ports(const std::vector<std::string>& interfaces,
                                        const std::string& folder = "/sys/class/infiniband");

}  // namespace unisono::impl
