#pragma once

#include "os/interfaces.h"

namespace unisono::impl {

// How to reach a listener from another host. It is small enough to travel in an id.
struct Contact {
  static constexpr size_t kMostAddresses = 5;

  Contact() = default;
  Contact(const std::vector<Interface>& interfaces, uint16_t listener_port) : port(listener_port) {
    for (size_t i = 0; i < std::min(interfaces.size(), kMostAddresses); ++i) ips[count++] = interfaces[i].address;
  }

  [[nodiscard]] std::vector<Address> addresses(const std::vector<Interface>& ours) const {
    return order_by_promise({ips.begin(), ips.begin() + std::min<size_t>(count, kMostAddresses)}, port, ours);
  }

  std::array<IpAddress, kMostAddresses> ips{};
  uint16_t count = 0;
  uint16_t port = 0;
};

// Where to listen so that others can reach `interfaces`, which it cuts to those that it serves: the first if the user
// `named` them, and loopback if there are none.
inline Address listening_address(std::vector<Interface>& interfaces, bool named) {
  if (interfaces.empty()) interfaces.push_back({"lo", kLoopback, kLoopback});
  if (named) interfaces.resize(1);
  return {interfaces.size() == 1 ? interfaces.front().address : wildcard_for(interfaces), 0};
}

}  // namespace unisono::impl
