#include "bootstrap/by_hand.h"

#include "base/text.h"
#include "bootstrap/host_lookup.h"
#include "bootstrap/launchers/launcher.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

bool is_own(const Address& address) {
  return address.stays_on_host() ||
         std::ranges::count(list_interfaces({}), ip_of(address.get()), &Interface::address) != 0;
}

// Rank 0 cannot tell from a name or a foreign address where the others' calls will arrive: it may be a service's, be
// unknown as yet, or mean loopback to this host alone. So it listens everywhere, unless it is plainly told otherwise.
bool listens_as_told(const std::string& host, const HostLookup& lookup, const Environment& environment,
                     const Settings& settings) {
  const bool is_localhost = lowercase(host) == "localhost" && lowercase(host_name()) != "localhost";
  if (!is_localhost && !(lookup.is_literal() && is_own(lookup.addresses().front()))) return false;
  // Some operators give rank 0 another MASTER_ADDR than the rest, since PyTorch's store does not look at it.
  return settings.address || parse_number<int>(launcher_text(environment, "LOCAL_WORLD_SIZE")) == settings.world_size;
}

void require_loopback(const std::string& host, const HostLookup& lookup) {
  if (lookup.addresses().empty()) throw Error(UNISONO_INVALID_SETTING, lookup.problem());
  if (std::ranges::all_of(lookup.addresses(), &Address::stays_on_host)) return;
  fail(UNISONO_INVALID_SETTING,
       "the ranks are to meet at {}, which other hosts can reach. Set UNISONO_TOKEN to the same secret on every rank.",
       quote(host));
}

}  // namespace

std::optional<BootstrapPlace> place_by_hand(const Environment& environment, const Settings& settings) {
  if (!settings.address && !environment.contains("MASTER_ADDR")) return std::nullopt;
  const BootstrapAddress address =
      settings.address ? *settings.address
                       : BootstrapAddress{environment.at("MASTER_ADDR"), launcher_number(environment, "MASTER_PORT")};
  BootstrapPlace place{.secret = derive_secret(settings.token), .rules = SetUpRules::of(settings)};
  if (!address.port) {
    place.addresses = {place.listen.emplace(Address::local(address.host))};
    return place;
  }
  if (*address.port == 0) fail(UNISONO_INVALID_SETTING, "MASTER_PORT=0: the other ranks could not know the port");
  HostLookup lookup(address.host, *address.port);
  if (!settings.token.empty() && !listens_as_told(address.host, lookup, environment, settings))
    place.listen = Address::any(*address.port);
  if (place.listen && settings.rank == 0) {
    place.addresses = {Address(kLoopback, *address.port)};
    return place;
  }
  lookup.wait(Patience(settings));
  if (settings.token.empty() || (!place.listen && !lookup.is_literal())) require_loopback(address.host, lookup);
  if (!place.listen) place.listen = lookup.addresses().front();
  const auto follow = [lookup](BootstrapPlace& changing) mutable {
    lookup.advance();
    changing.addresses = lookup.addresses();
    changing.problem = lookup.problem();
  };
  place.addresses = lookup.addresses();
  place.problem = lookup.problem();
  // Without a token, a name must not move off this host.
  if (!settings.token.empty()) place.refresh = follow;
  return place;
}

}  // namespace unisono::impl
