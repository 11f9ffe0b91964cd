#pragma once

#include <string>
#include <vector>

#include "os/address.h"

namespace unisono::impl {

// One address of a network interface.
struct Interface {
  std::string name;
  IpAddress address;
  IpAddress mask;

  [[nodiscard]] bool same_subnet(const IpAddress& other) const;
};

// The addresses of the interfaces that are up, IPv4 before IPv6, without link-local ones. With `names`, only those of
// the named interfaces, in that order; without, all but loopback.
std::vector<Interface> list_interfaces(const std::vector<std::string>& names);

// The address on which a listener hears all of `interfaces`.
IpAddress wildcard_for(const std::vector<Interface>& interfaces);

// A peer's addresses in the order to try them: those on one of our subnets first. Those that are also ours, such as
// every host's container bridge, come last.
std::vector<Address> order_by_promise(std::vector<IpAddress> theirs, uint16_t port, const std::vector<Interface>& ours);

}  // namespace unisono::impl
