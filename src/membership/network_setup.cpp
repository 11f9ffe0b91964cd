#include "membership/network_setup.h"

#include "os/adapters.h"

namespace unisono::impl {
namespace {

// A listener's key travels under the job's secret, so that only the job's ranks can connect. Doing it twice undoes it.
PeerCard mask_key(PeerCard card, const Secret& secret, EndpointId owner) {
  for (size_t half = 0; half < card.key.size(); ++half) card.key[half] ^= keyed_hash(secret, pack('k', half, owner));
  return card;
}

template <class Part>
std::string list_names(const std::vector<Part>& parts) {
  std::set<std::string_view> names;
  for (const Part& part : parts) names.insert(part.name);
  return join(std::vector(names.begin(), names.end()), ",");
}

// The address of this process's UCX worker, if it is the only way or has a working RDMA port.
std::string offer_ucx(Network& network, const Settings& settings, const std::vector<RdmaPort>& ports,
                      const std::string& interfaces, const Log& log) {
  const std::string devices = ports.empty() ? interfaces : list_names(ports);
  if (!settings.allows(TransportKind::tcp)) return network.start_ucx(devices, false);
  try {
    return ports.empty() ? "" : network.start_ucx(devices, true);
  } catch (const Error& error) {
    log.warn("this host has RDMA hardware, but TCP is used: {}", error.what());
    return "";
  }
}

bool may_use_ucx(const Settings& settings, int rank) {
  const bool allows_ucx = settings.allows(TransportKind::ucx);
  if (!settings.allows(TransportKind::tcp) && !allows_ucx)
    fail(UNISONO_UNSUPPORTED, "some ranks share no memory, and UNISONO_TRANSPORTS has neither tcp nor ucx");
  if (!settings.allows(TransportKind::tcp) && settings.encrypt)
    fail(UNISONO_INVALID_SETTING,
         "UNISONO_ENCRYPT is on, and only tcp can be encrypted, which UNISONO_TRANSPORTS lacks");
  if (allows_ucx && settings.encrypt && rank == 0)
    Log(settings.log, 0).info("UCX is not used, since it cannot be encrypted");
  return allows_ucx && !settings.encrypt;
}

// Data takes all RDMA ports, or else all named interfaces, or else one interface.
double link_rate(const std::vector<RdmaPort>& ports, const std::vector<Interface>& interfaces, bool named) {
  double rate = 0;
  for (const RdmaPort& port : ports) rate += port.rate;
  if (rate != 0) return rate;
  std::set<std::string> seen;
  for (const Interface& interface : interfaces) {
    const double own = seen.insert(interface.name).second ? link_rate_of(interface.name).value_or(0) : 0;
    rate = named ? rate + own : std::max(rate, own);
  }
  return rate;
}

// UCX is taken if every rank offers it.
void choose_transport(Assembly& assembly, const std::vector<Member>& members, Exchange& exchange,
                      const std::string& own_address) {
  std::vector<std::string> addresses = exchange.all_gather(own_address);
  if (std::ranges::any_of(addresses, &std::string::empty)) return;
  assembly.transport = NetworkTransport::ucx;
  for (size_t rank = 0; rank < members.size(); ++rank) {
    if (members[rank].peer) assembly.network->learn_ucx_address(*members[rank].peer, std::move(addresses[rank]));
  }
}

}  // namespace

void join_network(Assembly& assembly, std::vector<Member>& members, Exchange& exchange, const Settings& settings) {
  const Roster& roster = assembly.roster;
  const bool one_network = std::ranges::all_of(
      members, [&](const Member& other) { return other.shares_network_with(members[roster.rank]); });
  std::vector<Interface> interfaces = list_interfaces(settings.interfaces);
  if (one_network) interfaces.clear();
  const bool named = !one_network && !settings.interfaces.empty();
  Network& network = assembly.context->monitor.network_on(interfaces, named, {settings.encrypt, settings.ports});
  assembly.network = &network;

  const bool tries_ucx = may_use_ucx(settings, roster.rank);
  const std::vector<RdmaPort> ports = tries_ucx ? active_rdma_ports(settings.interfaces) : std::vector<RdmaPort>();
  PeerCard own = mask_key(network.card(), exchange.secret(), roster.endpoints[roster.rank]);
  own.link_rate = float(settings.link_rate ? *settings.link_rate : link_rate(ports, interfaces, named));
  own.round_trip = exchange.round_trip().count();
  const std::vector<PeerCard> cards = exchange.all_gather_values(own);
  for (int rank = 0; rank < exchange.size(); ++rank) {
    members[rank].link_rate = cards[rank].link_rate;
    members[rank].round_trip = Seconds(cards[rank].round_trip);
    if (roster.local_rank_of(rank) < 0)
      members[rank].peer = network.meet(mask_key(cards[rank], exchange.secret(), roster.endpoints[rank]));
  }
  if (!tries_ucx) return;
  const std::string names = named ? list_names(interfaces) : "";
  choose_transport(assembly, members, exchange,
                   offer_ucx(network, settings, ports, one_network ? "lo" : names, Log(settings.log, roster.rank)));
}

}  // namespace unisono::impl
