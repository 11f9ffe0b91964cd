#pragma once

#include <fcntl.h>
#include <fmt/core.h>

#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {

// Joins hosts 0 and 1 by `interface` as well, with 10.78.0.1 and 10.78.0.2.
inline void add_second_network(const Hosts& hosts, const char* interface) {
  const int hub = open("/proc/thread-self/ns/net", O_RDONLY);
  hosts.configure_bridge("ip link add hub1 type bridge; ip link set hub1 up");
  for (int host = 0; host < 2; ++host) {
    hosts.configure(host, fmt::format("ip link add {3} type veth peer name second{0} netns /proc/self/fd/{1}\n"
                                      "ip address add 10.78.0.{2}/24 dev {3}; ip link set {3} up",
                                      host, hub, host + 1, interface));
    hosts.configure_bridge(fmt::format("ip link set second{} master hub1 up", host));
  }
}

inline size_t bytes_sent(const std::string& interface) {
  return std::stoul(shell("awk '/" + interface + "/ { print $10 }' /proc/net/dev").output);
}

}  // namespace unisono::testing
