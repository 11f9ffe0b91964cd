#include "bootstrap/doorway.h"

#include "os/process.h"

namespace unisono::impl {
namespace {

uint64_t own_network() { return machine_identity() ^ network_identity(); }

}  // namespace

Doorway Doorway::local() { return {own_network(), random_word(), {}}; }

Doorway Doorway::on_network(const std::vector<std::string>& names, const Listen& listen, size_t room) {
  std::vector<Interface> interfaces = list_interfaces(names);
  Doorway doorway = local();
  const std::vector<Address> addresses = listening_addresses(interfaces, !names.empty());
  doorway.contact = Contact(interfaces, listen(addresses), room);
  return doorway;
}

std::vector<Address> Doorway::addresses() const {
  const bool is_near = network == own_network();
  if (is_local())
    return is_near ? std::vector{Address::local(fmt::format("unisono-{:016x}", name))} : std::vector<Address>{};
  const std::vector<Interface> ours = list_interfaces({});
  std::vector<Address> all = contact.addresses(ours);
  // An address that both hosts have, such as a container bridge's, leads only to this one.
  const auto is_ours = [&](const Address& address) {
    return std::ranges::count(ours, ip_of(address.get()), &Interface::address) != 0;
  };
  if (!is_near && !std::ranges::all_of(all, is_ours)) std::erase_if(all, is_ours);
  return all;
}

}  // namespace unisono::impl
