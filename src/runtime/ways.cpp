#include "runtime/ways.h"

namespace unisono::impl {
namespace {

int common_bits(const IpAddress& a, const IpAddress& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  return 8 * int(in_a - a.begin()) + (in_a == a.end() ? 0 : std::countl_zero(uint8_t(*in_a ^ *in_b)));
}

std::vector<IpAddress> links_of(const PeerCard& card) {
  std::vector<IpAddress> ips;
  if (card.has_links == 0) return ips;
  for (const Address& address : card.contact.addresses({})) ips.push_back(ip_of(address.get()));
  return ips;
}

// Each address goes with the one that is most like it, and with the one in the same place if they are all alike. So
// hosts may list their interfaces in any order, and have different numbers of them.
std::vector<std::pair<IpAddress, IpAddress>> pair_links(std::vector<IpAddress> first, std::vector<IpAddress> second) {
  std::vector<std::pair<IpAddress, IpAddress>> pairs;
  while (!first.empty() && !second.empty()) {
    auto best = std::pair(first.begin(), second.begin());
    const auto likeness = [](const auto& pair) { return std::min(common_bits(*pair.first, *pair.second), 120); };
    for (auto a = first.begin(); a != first.end(); ++a) {
      for (auto b = second.begin(); b != second.end(); ++b) {
        if (likeness(std::pair(a, b)) > likeness(best)) best = {a, b};
      }
    }
    pairs.emplace_back(*best.first, *best.second);
    first.erase(best.first);
    second.erase(best.second);
  }
  return pairs;
}

}  // namespace

void Ways::learn(const PeerCard& peer, const Station& own) {
  card = peer;
  if (caller) note_caller(*caller, own);
  const bool is_senior = own.card.identity > peer.identity;
  const auto pairs = pair_links(links_of(is_senior ? own.card : peer), links_of(is_senior ? peer : own.card));
  if (pairs.size() < 2 || peer.identity == own.card.identity) return;
  for (const auto& [senior, junior] : pairs)
    links.push_back({Address(is_senior ? junior : senior, peer.contact.port), is_senior ? senior : junior});
}

void Ways::note_caller(const IpAddress& ip, const Station& own) {
  caller = ip;
  if (proven || !are_known()) return;
  // A proxy on this host dials from an address that the peer may have too, such as that of a container bridge.
  const bool is_also_ours = std::ranges::find(own.interfaces, ip, &Interface::address) != own.interfaces.end();
  if (is_also_ours && ip != kLoopback) return;
  for (const Address& address : card.contact.addresses(own.interfaces)) {
    if (ip_of(address.get()) == ip) proven = address;
  }
}

}  // namespace unisono::impl
