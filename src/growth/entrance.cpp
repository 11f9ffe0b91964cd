#include "growth/entrance.h"

#include "bootstrap/by_hand.h"
#include "bootstrap/id.h"

namespace unisono::impl {
namespace {

std::vector<Address> on_all_interfaces(uint16_t port, const Settings& settings) {
  if (settings.interfaces.empty()) return {Address::any(port)};
  std::vector<Address> addresses;
  for (const Interface& named : list_interfaces(settings.interfaces)) addresses.emplace_back(named.address, port);
  return addresses;
}

}  // namespace

// A local socket has a name apart, so that the job can still set up other communicators at its address.
Entrance Entrance::by_invitation(const Invitation& invitation, const Settings& settings) {
  const BootstrapPlace place = invitation.place(settings);
  if (invitation.doorway.is_local()) {
    const Address address = Address::local(fmt::format("unisono-join-{:016x}", invitation.doorway.name));
    return {invitation, place.secret, place.rules.network, {address}, {address}};
  }
  const bool is_loopback = !place.addresses.empty() && std::ranges::all_of(place.addresses, &Address::stays_on_host);
  return {invitation, place.secret, place.rules.network,
          is_loopback ? place.addresses : on_all_interfaces(invitation.doorway.contact.port, settings),
          place.addresses};
}

Entrance Entrance::by_id(const unisono_id& id, const Settings& settings) {
  place_of(id, settings);  // It refuses what is no id, or one for another host.
  return by_invitation(Invitation::unpack(bytes_of(id)).value(), settings);
}

Entrance Entrance::by_address(Settings settings) {
  settings.rank.reset();  // Rank 0 is led to its own host.
  const BootstrapPlace place = place_by_hand({}, settings).value();
  Invitation invitation = Invitation::to_rank_zero(settings);
  invitation.secret = place.secret;
  invitation.token_check = 0;
  const BootstrapAddress address = settings.address.value();
  invitation.doorway.name = keyed_hash({}, address.host);
  if (!address.port) return by_invitation(invitation, settings);
  invitation.doorway.contact.port = *address.port;
  return {invitation, place.secret, place.rules.network, {place.listen.value()}, place.addresses, place.refresh};
}

Entrance Entrance::anywhere(const Settings& settings) {
  Entrance entrance = by_invitation(Invitation::to_rank_zero(settings), settings);
  entrance.own_addresses = on_all_interfaces(0, settings);
  entrance.addresses.clear();
  return entrance;
}

}  // namespace unisono::impl
