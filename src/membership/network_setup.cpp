#include "membership/network_setup.h"

#include <filesystem>

namespace unisono::impl {
namespace {

bool has_rdma_device() {
  std::error_code absent;
  return std::filesystem::directory_iterator("/sys/class/infiniband", absent) != std::filesystem::directory_iterator();
}

// A listener's key travels under the job's secret, so that only the job's ranks can connect. Doing it twice undoes it.
PeerCard mask_key(PeerCard card, const Secret& secret, EndpointId owner) {
  for (size_t half = 0; half < card.key.size(); ++half) card.key[half] ^= keyed_hash(secret, pack('k', half, owner));
  return card;
}

// UCX is taken where it is the only way, or where every host has RDMA hardware and can load it.
void choose_transport(Assembly& assembly, const std::vector<Member>& members, Exchange& exchange,
                      const Settings& settings, const std::string& device) {
  const bool may_use_tcp = settings.allows(TransportKind::tcp);
  if (settings.encrypt && !may_use_tcp)
    fail(UNISONO_INVALID_SETTING,
         "UNISONO_ENCRYPT is on, and only tcp can be encrypted, which UNISONO_TRANSPORTS lacks");
  if (settings.encrypt) {
    if (settings.allows(TransportKind::ucx) && exchange.rank() == 0)
      Log(settings.log, 0).info("UCX is not used, since it cannot be encrypted");
    return;
  }
  if (!settings.allows(TransportKind::ucx)) {
    if (!may_use_tcp)
      fail(UNISONO_UNSUPPORTED, "some ranks share no memory, and UNISONO_TRANSPORTS has neither tcp nor ucx");
    return;
  }
  std::string own_address;
  try {
    if (!may_use_tcp || has_rdma_device()) own_address = assembly.network->start_ucx(has_rdma_device() ? "" : device);
  } catch (const Error& error) {
    if (!may_use_tcp) throw;
    Log(settings.log, exchange.rank()).warn("this host has RDMA hardware, but TCP is used: {}", error.what());
  }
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

  const std::vector<PeerCard> cards =
      exchange.all_gather_values(mask_key(network.card(), exchange.secret(), roster.endpoints[roster.rank]));
  for (int rank = 0; rank < exchange.size(); ++rank) {
    if (roster.local_rank_of(rank) < 0)
      members[rank].peer = network.meet(mask_key(cards[rank], exchange.secret(), roster.endpoints[rank]));
  }
  const std::string only_device = named ? interfaces.front().name : "";
  choose_transport(assembly, members, exchange, settings, one_network ? "lo" : only_device);
}

}  // namespace unisono::impl
