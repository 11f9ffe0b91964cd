#include "plans/model.h"

#include <utility>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

// What Ethernet, IP and TCP leave of a link.
constexpr double kPayloadShare = 1448.0 / 1514;
constexpr Seconds kTimePerFarPeer = 5us;
constexpr Seconds kTimePerFarPeerOfAllRanks = 10us;  // Those of a host then use the network at the same moment.
constexpr Seconds kTimePerPiece = 100ns;
constexpr int kMostConnections = 64;
constexpr int kAll = -1;  // In place of a round.
// Reading every rank's plan would take time that grows with the square of their number.
constexpr int kMostHostsToRead = 8;
constexpr size_t kMostRanksToReadPerHost = 8;

// A plan may name every rank, and a tree of that many takes seconds to fill for all the plans that are read.
class NumberSet {
 public:
  // Returns whether it is new.
  bool add(int number) {
    if (number >= std::ssize(members_)) members_.resize(2 * size_t(number) + 1);
    if (members_[number]) return false;
    members_[number] = true;
    ++size_;
    return true;
  }
  [[nodiscard]] int size() const { return size_; }

 private:
  std::vector<bool> members_;
  int size_ = 0;
};

// A board is written once for all, and operands on it are reduced in place.
bool needs_copy(const Transfer& transfer, bool sends, NumberSet& shown_blocks) {
  if (transfer.slice.buffer == Buffer::none) return false;
  if (!transfer.on_board) return true;
  return sends ? shown_blocks.add(transfer.slice.block) : transfer.slice.buffer != Buffer::scratch;
}

}  // namespace

void Load::Work::include(const Work& other) {
  *this = {std::max(on_link, other.on_link), std::max(by_rank, other.by_rank), std::max(far_peers, other.far_peers),
           is_far || other.is_far};
}

// Where ranks share a link, many plans keep it equally busy, and differ only in how they share out the work. So that
// counts on top, which also serves links that are faster than they say.
Seconds Load::time(const Work& work, size_t piece, const Machine& machine) const {
  const Seconds on_the_wire(work.on_link * double(piece) / (kPayloadShare * machine.link_rate));
  const Seconds by_rank = work.by_rank * (Seconds(double(piece) / machine.copy_rate) + kTimePerPiece) +
                          work.far_peers * (terms_.has_boards ? kTimePerFarPeerOfAllRanks : kTimePerFarPeer) / 2;
  return terms_.has_boards ? on_the_wire + by_rank : std::max(on_the_wire, by_rank);
}

// A link carries both ways at once, while a rank sends and receives in turn. Signals count for latency only.
void Load::add_rank(const PlannedAlgorithm& algorithm, const Team& team, LinkUse& link_by_round) {
  Plan plan;
  algorithm.build(plan, team);
  if (terms_.has_boards) mark_board_transfers(plan, team);
  has_board_rounds_ = terms_.has_boards && !plan.board_rounds.empty();
  blocks_ = std::max(blocks_, plan.blocks);
  hops_ = plan.hops;
  std::map<int, Work> own;
  NumberSet connected;
  for (const bool sends : {true, false}) {
    std::map<int, NumberSet> far_peers_by_round;
    NumberSet shown_blocks;
    for (const Transfer& transfer : sends ? plan.sends : plan.receives) {
      const auto& [round, peer, slice, on_board] = transfer;
      const bool is_far = team.domains.of(peer) != team.domains.of(team.rank);
      const int width = 1 + int{terms_.widens && slice.form == Form::partial};
      const int pieces = width * int{needs_copy(transfer, sends, shown_blocks)};
      for (const int counted : {round, kAll}) {
        Work& work = own[counted];
        work.by_rank += pieces;
        work.is_far |= is_far;
        work.far_peers += int{is_far && far_peers_by_round[counted].add(peer)};
        link_by_round[counted].at(size_t{sends}) += is_far ? pieces : 0;
      }
      if (is_far) connected.add(peer);
    }
  }
  for (const auto& [round, work] : own) (round == kAll ? all_rounds_ : rounds_[round]).include(work);
  connections_ = std::max(connections_, connected.size());
}

void Load::add_host(const PlannedAlgorithm& algorithm, const Domains& domains, int host) {
  const std::vector<int>& ranks = domains.ranks_of(host);
  const size_t read = std::min(ranks.size(), kMostRanksToReadPerHost);
  LinkUse link_by_round;
  for (const int rank : std::span(ranks).first(read)) add_rank(algorithm, {domains, rank}, link_by_round);
  for (const auto& [round, both_ways] : link_by_round) {
    const size_t pieces = std::ranges::max(both_ways);
    // Only algorithms that cut the data into blocks share the link's work among a host's ranks.
    (round == kAll ? all_rounds_ : rounds_[round]).include({int(blocks_ > 1 ? pieces * ranks.size() / read : pieces)});
  }
}

Load::Load(const PlannedAlgorithm& algorithm, Collective collective, const Domains& domains, Terms terms)
    : has_data_(info(collective).in != Extent::none), terms_(terms) {
  if (info(collective).in == Extent::block_per_rank || info(collective).out == Extent::block_per_rank)
    blocks_ = domains.size();
  const int hosts = domains.count();
  const int read = std::min(hosts, kMostHostsToRead);
  for (int i = 0; i < read; ++i) add_host(algorithm, domains, read == 1 ? 0 : i * (hosts - 1) / (read - 1));
}

// The first piece goes through the rounds one after the other. Behind it, all rounds work at once.
Seconds Load::predict(size_t bytes, const Machine& machine) const {
  const size_t block = has_data_ ? divide_up(bytes, blocks_) : 0;
  const size_t piece =
      std::clamp<size_t>(block, 1, piece_bytes(blocks_, hops_, has_board_rounds_, block, machine.bytes_per_tick()));
  const Seconds wait = machine.is_far() && hops_ == 0 ? machine.latency : Seconds{};
  Seconds total = (time(all_rounds_, piece, machine) + wait) * std::max(0.0, double(block) / double(piece) - 1);
  int next = 0;
  for (const auto& [round, work] : rounds_) {
    // A round in which none of the ranks that were read has work is like the one after it.
    total += (round + 1 - std::exchange(next, round + 1)) *
             (time(work, piece, machine) + (work.is_far ? machine.latency : machine.local_latency));
  }
  return total;
}

const Load& Chooser::load_of(const PlannedAlgorithm& algorithm, Collective collective, bool widens) const {
  const auto uses_boards = [](const PlannedAlgorithm& one) {
    return one.board_use != PlannedAlgorithm::BoardUse::none;
  };
  const Load::Terms terms{has_boards() && std::ranges::any_of(algorithms_for(collective), uses_boards), widens};
  const std::scoped_lock lock(mutex_);
  return loads_.try_emplace({&algorithm, widens}, algorithm, collective, domains_, terms).first->second;
}

// Connections cost descriptors and memory, so an algorithm that needs many comes last whatever its time.
const PlannedAlgorithm& Chooser::choose(Collective collective, size_t bytes, bool widens) const {
  const std::span<const PlannedAlgorithm> all = algorithms_for(collective);
  if (all.size() == 1) return all.front();
  const std::scoped_lock lock(mutex_);
  const PlannedAlgorithm*& choice = choices_[{collective, std::bit_width(bytes), widens}];
  if (choice != nullptr) return *choice;
  const auto cost = [&](const PlannedAlgorithm& algorithm) {
    const Load& load = load_of(algorithm, collective, widens);
    return std::tuple(algorithm.board_use == PlannedAlgorithm::BoardUse::needs && !has_boards(),
                      load.connections() > kMostConnections, load.predict(std::bit_floor(bytes), machine_));
  };
  choice = &*std::ranges::min_element(all, {}, cost);
  return *choice;
}

}  // namespace unisono::impl
