#include "transport/contact.h"

#include <set>

#include "base/bytes.h"

namespace unisono::impl {

Contact::Contact(const std::vector<Interface>& interfaces, uint16_t listener_port, size_t room) : port(listener_port) {
  IpAddress previous = kAnyIpv4;
  std::set<IpAddress> seen;
  size_t used = 0;
  for (const Interface& interface : interfaces) {
    if (!seen.insert(interface.address).second) continue;
    uint16_t mask = 0;
    std::string entry;
    for (size_t i = 0; i < previous.size(); ++i) {
      if (interface.address[i] == previous[i]) continue;
      mask |= 1U << i;
      entry += char(interface.address[i]);
    }
    entry.insert(0, bytes_of(mask));
    if (used + entry.size() > room) {
      is_cut = 1;
      continue;
    }
    std::memcpy(&differences.at(used), entry.data(), entry.size());
    used += entry.size();
    previous = interface.address;
    ++count;
  }
}

std::vector<Address> Contact::addresses(const std::vector<Interface>& ours) const {
  std::vector<IpAddress> ips;
  IpAddress ip = kAnyIpv4;
  for (Reader reader(bytes_of(differences)); ips.size() < count; ips.push_back(ip)) {
    const auto mask = reader.take<uint16_t>();
    for (size_t i = 0; i < ip.size(); ++i) {
      if ((mask >> i & 1) != 0) ip[i] = reader.take<uint8_t>();
    }
  }
  return order_by_promise(std::move(ips), port, ours);
}

std::vector<Address> listening_addresses(std::vector<Interface>& interfaces, bool named) {
  if (interfaces.empty()) interfaces.push_back({"lo", kLoopback, kLoopback});
  if (!named && interfaces.size() > 1) return {Address(wildcard_for(interfaces), 0)};
  std::set<std::string> names;
  std::set<IpAddress> ips;
  std::erase_if(interfaces, [&](const Interface& one) {
    return !names.insert(one.name).second || !ips.insert(one.address).second;
  });
  std::vector<Address> addresses(interfaces.size());
  std::ranges::transform(interfaces, addresses.begin(), [](const Interface& one) { return Address(one.address, 0); });
  return addresses;
}

}  // namespace unisono::impl
