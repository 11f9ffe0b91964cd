#include "control/roster.h"

#include <unistd.h>

#include "os/socket.h"

namespace unisono::impl {
namespace {

struct Card {
  Member member;
  CpuSet cpus;
  DescriptorBox::Label box;
};

bool is_crowded(const std::vector<Card>& cards, const Card& mine) {
  CpuSet cpus;
  size_t ranks = 0;
  size_t confined_with_me = 0;
  for (const Card& card : cards) {
    if (card.member.machine != mine.member.machine) continue;
    cpus |= card.cpus;
    ++ranks;
    if ((card.cpus & ~mine.cpus).none()) ++confined_with_me;
  }
  return ranks > cpus.count() || confined_with_me > mine.cpus.count();
}

// The ranks that may be able to share memory with this one. Only delivering it proves that they can.
std::vector<int> likely_neighbours(const std::vector<Card>& cards, int rank, const Settings& settings) {
  if (!settings.allows(TransportKind::shm)) return {rank};
  std::vector<int> ranks;
  const Member& mine = cards[rank].member;
  for (int other = 0; other < int(cards.size()); ++other) {
    if (cards[other].member.shares_network_with(mine)) ranks.push_back(other);
  }
  if (ranks.size() > kMostNeighbours) {
    fail(UNISONO_UNSUPPORTED, "{} ranks are on one host, and the limit is {}", ranks.size(), kMostNeighbours);
  }
  return ranks;
}

}  // namespace

bool Roster::in_one_process() const {
  return std::all_of(members.begin(), members.end(),
                     [&](const Member& member) { return member.process == members.front().process; });
}

int Roster::seat_of(int other) const {
  const auto found = std::lower_bound(neighbours.begin(), neighbours.end(), other);
  return found != neighbours.end() && *found == other ? int(found - neighbours.begin()) : -1;
}

std::string Roster::describe(int other) const {
  return fmt::format("rank {} (host {}, pid {})", other, members[other].host_name.view(), members[other].pid);
}

std::string Roster::whereabouts(int other) const {
  return fmt::format("    host {}, pid {}", members[other].host_name.view(), members[other].pid);
}

void require_agreement(Exchange& exchange, const std::string& settings) {
  const std::vector<std::string> all = exchange.all_gather(settings);
  if (std::adjacent_find(all.begin(), all.end(), std::not_equal_to()) != all.end()) {
    fail(UNISONO_INVALID_SETTING, "settings differ between ranks{}\nGive every rank the same.", tabulate_by_rank(all));
  }
}

Assembly assemble(Exchange& exchange, const Settings& settings, size_t (*memory_bytes)(int neighbours)) {
  DescriptorBox box;
  const Card mine{
      {machine_identity(), network_identity(), process_identity(), random_word(), getpid(), FixedText<64>(host_name())},
      usable_cpus(),
      box.label()};
  const std::vector<Card> cards = exchange.all_gather_values(mine);

  Roster roster;
  roster.rank = exchange.rank();
  roster.crowded = is_crowded(cards, mine);
  for (const Card& card : cards) roster.members.push_back(card.member);

  // The lowest rank of each host hands out the memory, and then tells everyone who got it.
  const std::vector<int> likely = likely_neighbours(cards, roster.rank, settings);
  Descriptor file;
  std::string reached;
  if (likely.front() == roster.rank) {
    file = create_shared_file(memory_bytes(int(likely.size())));
    for (const int other : std::span(likely).subspan(1)) {
      if (DescriptorBox::deliver(cards[other].box, file)) reached += pack(other);
    }
  }
  const std::vector<std::string> deliveries = exchange.all_gather(reached);
  for (int rank = 0; rank < roster.size(); ++rank) roster.host_of.push_back(rank);
  for (int sender = 0; sender < roster.size(); ++sender) {
    for (Reader reader(deliveries[sender]); !reader.rest().empty();) roster.host_of.at(reader.take<int>()) = sender;
  }
  const int host = roster.host_of[roster.rank];
  for (const int other : likely) {
    if (roster.host_of[other] == host) roster.neighbours.push_back(other);
  }

  const size_t bytes = memory_bytes(int(roster.neighbours.size()));
  if (host != roster.rank) {
    file = box.take();
  } else if (!file) {
    file = create_shared_file(bytes);
  }
  auto memory = SharedMapping::map(file, bytes, roster.members[host].nonce);
  return {std::move(roster), std::move(memory)};
}

}  // namespace unisono::impl
