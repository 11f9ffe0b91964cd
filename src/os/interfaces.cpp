#include "os/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <memory>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace unisono::impl {
namespace {

bool has_usable_address(const ifaddrs& entry, int family) {
  if (entry.ifa_addr == nullptr || entry.ifa_addr->sa_family != family || (entry.ifa_flags & IFF_UP) == 0) return false;
  return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
}

std::vector<Interface> all_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> all;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (has_usable_address(*entry, family))
        all.push_back({entry->ifa_name, ip_of(entry->ifa_addr), ip_of(entry->ifa_netmask)});
    }
  }
  return all;
}

// An address may carry a label, such as eth0:1, in place of its interface's name.
bool is_named(const Interface& interface, const std::string& name) {
  const std::string own = lowercase(interface.name);
  return own == lowercase(name) || own.starts_with(lowercase(name) + ':');
}

}  // namespace

bool Interface::same_subnet(const IpAddress& other) const {
  for (size_t i = 0; i < other.size(); ++i) {
    if (((address[i] ^ other[i]) & mask[i]) != 0) return false;
  }
  return true;
}

std::vector<Interface> list_interfaces(const std::vector<std::string>& names) {
  std::vector<Interface> all = all_interfaces();
  if (names.empty()) {
    std::erase_if(all, [](const Interface& interface) { return Address(interface.address, 0).stays_on_host(); });
    return all;
  }
  std::vector<Interface> named;
  for (const std::string& name : names) {
    std::copy_if(all.begin(), all.end(), std::back_inserter(named),
                 [&](const Interface& interface) { return is_named(interface, name); });
  }
  if (!named.empty()) return named;
  std::set<std::string_view> present;
  for (const Interface& interface : all) present.insert(interface.name);
  fail(UNISONO_INVALID_SETTING, "UNISONO_INTERFACE names no interface that is up and has an address. This host has {}.",
       join(std::vector(present.begin(), present.end())));
}

IpAddress wildcard_for(const std::vector<Interface>& interfaces) {
  const auto is_ipv6 = [](const Interface& interface) { return Address(interface.address, 0).family() == AF_INET6; };
  return std::any_of(interfaces.begin(), interfaces.end(), is_ipv6) ? IpAddress{} : kAnyIpv4;
}

std::vector<Address> order_by_promise(std::vector<IpAddress> theirs, uint16_t port,
                                      const std::vector<Interface>& ours) {
  const auto doubt = [&](const IpAddress& ip) {
    if (std::any_of(ours.begin(), ours.end(), [&](const Interface& own) { return own.address == ip; })) return 2;
    return std::any_of(ours.begin(), ours.end(), [&](const Interface& own) { return own.same_subnet(ip); }) ? 0 : 1;
  };
  std::stable_sort(theirs.begin(), theirs.end(),
                   [&](const IpAddress& a, const IpAddress& b) { return doubt(a) < doubt(b); });
  std::vector<Address> addresses(theirs.size());
  std::transform(theirs.begin(), theirs.end(), addresses.begin(),
                 [&](const IpAddress& ip) { return Address(ip, port); });
  return addresses;
}

}  // namespace unisono::impl
