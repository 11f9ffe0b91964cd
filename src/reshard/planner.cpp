// A rank takes a cell from its own GPU or itself if it can, and else from its own host. For all other hosts together,
// one holder sends it once: down a chain of those hosts, and down a binary tree inside each. So no link carries an
// element twice in one direction, however many want it.

#include "reshard/planner.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "reshard/cells.h"

namespace unisono::impl {
namespace {

using ClaimList = std::vector<const Claim*>;
using ClaimsByHost = std::map<int, ClaimList>;

class ReshardPlanner {
 public:
  ReshardPlanner(std::span<const int> host_of, const OwnShards& own)
      : host_of_(host_of), own_(own), host_load_(host_of.size()), rank_load_(host_of.size()) {}

  void add(const Cell& cell) {
    std::map<unisono_type, ClaimList> by_type;
    for (const Claim* taker : cell.takers) {
      ClaimList& takers = by_type[taker->type];
      if (takers.empty() || takers.back()->rank != taker->rank) {
        takers.push_back(taker);
      } else if (taker->rank == own_.rank) {
        append(repeats_[taker->type], {&cell.box, 0, cell.box.count()}, takers.back(), taker);
      }
    }
    for (const auto& [type, takers] : by_type) distribute(cell, takers);
  }

  void finish(ReshardPlan& plan) {
    std::vector<std::pair<double, Piece>> timed;
    for (auto& [ends, bundle] : bundles_) {
      const size_t first = std::exchange(plan.pieces_of_all_ranks, plan.pieces_of_all_ranks + bundle.piece_count());
      if (ends.takers.front() != ends.source) lay_tree(ends, bundle);
      if (bundle.segments.empty()) continue;
      // All bundles advance in proportion to their lengths, so the busiest link is busy from start to end. The phase
      // keeps short bundles from all falling due together.
      const double phase = double(scramble(first) >> 11) * 0x1p-53;
      const Bundle& kept = *plan.bundles.emplace_back(std::make_unique<Bundle>(std::move(bundle)));
      for (size_t index = 0; index < kept.piece_count(); ++index)
        timed.emplace_back((double(index) + phase) / double(kept.piece_count()), Piece(kept, index, first + index));
    }
    std::ranges::stable_sort(timed, {}, &std::pair<double, Piece>::first);
    for (const auto& [time, piece] : timed) plan.pieces.push_back(piece);
    for (auto& [type, bundle] : repeats_) {
      const Bundle& kept = *plan.bundles.emplace_back(std::make_unique<Bundle>(std::move(bundle)));
      for (size_t index = 0; index < kept.piece_count(); ++index) plan.repeats.emplace_back(kept, index, 0);
    }
  }

 private:
  // Enough parts of a cell to even out the load of its holders, and of the hosts that pass it on.
  static constexpr size_t kPartsPerChoice = 4;
  static constexpr size_t kMostParts = 256;

  struct Part {
    const Box* box;
    size_t first;
    size_t count;
  };

  struct Ends {
    int source;
    unisono_type type;
    std::vector<int> takers;
    int last_host;  // Of the chain, if there is one.

    bool operator<(const Ends& other) const {
      return std::tie(source, type, last_host, takers) <
             std::tie(other.source, other.type, other.last_host, other.takers);
    }
  };

  [[nodiscard]] int host(const Claim* claim) const { return host_of_[claim->rank]; }

  [[nodiscard]] View view_of(const Claim* claim, const Box& box) const {
    if (claim->rank != own_.rank) return {};
    return {(claim->is_wanted ? own_.want : own_.have)[claim->index], box, claim->is_on_gpu ? own_.copier : nullptr};
  }

  void append(Bundle& bundle, const Part& part, const Claim* holder, const Claim* taker) const {
    bundle.type = taker->type;
    if (holder->rank == own_.rank || taker->rank == own_.rank) {
      bundle.segments.push_back(
          {bundle.count, part.first, part.count, view_of(holder, *part.box), view_of(taker, *part.box)});
    }
    bundle.count += part.count;
  }

  void send(const Part& part, const Claim* holder, const ClaimList& takers, int last_host = -1) {
    Ends ends{holder->rank, takers.front()->type, {}, last_host};
    const Claim* own_or_any = takers.front();
    for (const Claim* taker : takers) {
      ends.takers.push_back(taker->rank);
      if (taker->rank == own_.rank) own_or_any = taker;
    }
    rank_load_[holder->rank] += part.count * kTypes[ends.type].size;
    append(bundles_[std::move(ends)], part, holder, own_or_any);
  }

  [[nodiscard]] const Claim* least_loaded(const ClaimList& holders) const {
    return *std::ranges::min_element(holders, {}, [&](const Claim* holder) {
      return std::pair(host_load_[host(holder)], rank_load_[holder->rank]);
    });
  }

  // The takers are of one type, and one for each rank.
  void distribute(const Cell& cell, const ClaimList& takers) {
    const size_t count = cell.box.count();
    const size_t width = kTypes[takers.front()->type].size;
    ClaimsByHost holders;
    for (const Claim* holder : cell.holders) holders[host(holder)].push_back(holder);
    ClaimsByHost near;
    ClaimList far;
    for (const Claim* taker : takers) {
      const auto itself = std::ranges::lower_bound(cell.holders, taker->rank, {}, &Claim::rank);
      if (itself != cell.holders.end() && (*itself)->rank == taker->rank) {
        send({&cell.box, 0, count}, *itself, {taker});
      } else {
        (holders.contains(host(taker)) ? near[host(taker)] : far).push_back(taker);
      }
    }
    std::set<int> chain;
    for (const Claim* taker : far) chain.insert(host(taker));
    const size_t choices = std::max(cell.holders.size(), chain.size());
    const size_t most = choices == 1 ? 1 : std::min(kPartsPerChoice * choices, kMostParts);
    const size_t step = divide_up(count, std::clamp<size_t>(count * width / (Bundle::kPieceBytes / 4), 1, most));
    for (size_t first = 0; first < count; first += step) {
      const Part part{&cell.box, first, std::min(step, count - first)};
      const Claim* const sender = far.empty() ? nullptr : least_loaded(cell.holders);
      ClaimList served = far;
      for (const auto& [place, neighbours] : near) {
        if (sender != nullptr && host(sender) == place) {
          served.insert(served.end(), neighbours.begin(), neighbours.end());
        } else {
          send(part, least_loaded(holders[place]), neighbours);
        }
      }
      if (sender != nullptr) send(part, sender, served, load_chain(host(sender), chain, part.count * width));
    }
  }

  // Returns the last host. It passes nothing on, so that place goes to the busiest. Each choice makes a bundle of its
  // own, and in a long chain gains little, so only a few hosts are considered.
  int load_chain(int source_host, const std::set<int>& chain, size_t bytes) {
    constexpr size_t kMostConsidered = 8;
    const auto end = std::next(chain.begin(), ptrdiff_t(std::min(chain.size(), kMostConsidered)));
    const int last = *std::ranges::max_element(chain.begin(), end, {}, [&](int place) { return host_load_[place]; });
    host_load_[source_host] += bytes;
    for (const int place : chain) host_load_[place] += place != last ? bytes : 0;
    return last;
  }

  void connect(int parent, int child, Bundle& bundle) const {
    if (child == own_.rank) bundle.parent = parent;
    if (parent == own_.rank) bundle.children.push_back(child);
  }

  void lay_tree(const Ends& ends, Bundle& bundle) {
    const size_t bytes = bundle.count * bundle.width();
    std::map<int, std::vector<int>> by_host{{host_of_[ends.source], {ends.source}}};
    for (const int rank : ends.takers) by_host[host_of_[rank]].push_back(rank);
    std::vector<int> chain;
    for (const auto& [place, ranks] : by_host) {
      if (place != host_of_[ends.source]) chain.push_back(place);
    }
    // Chains are only turned, so that a host keeps its neighbour in all of them.
    std::ranges::rotate(chain, std::ranges::upper_bound(chain, ends.last_host));
    int previous = ends.source;
    for (const int place : chain) {
      std::vector<int>& ranks = by_host[place];
      std::iter_swap(ranks.begin(), std::ranges::min_element(ranks, {}, [&](int rank) { return rank_load_[rank]; }));
      connect(std::exchange(previous, ranks.front()), ranks.front(), bundle);
      rank_load_[previous] += bytes;
    }
    for (const auto& [place, ranks] : by_host) {
      for (size_t index = 1; index < ranks.size(); ++index) connect(ranks[(index - 1) / 2], ranks[index], bundle);
    }
  }

  std::span<const int> host_of_;
  const OwnShards& own_;
  std::vector<size_t> host_load_;  // Bytes that leave the host.
  std::vector<size_t> rank_load_;
  std::map<Ends, Bundle> bundles_;  // Of all ranks, but with segments only in this one's.
  std::map<unisono_type, Bundle> repeats_;
};

const Claim* holder_on_gpu_of(const Claim& taker, const ClaimList& holders, std::span<const int> gpu_of) {
  const Claim* found = nullptr;
  for (const Claim* holder : holders) {
    if (!taker.is_on_gpu || !holder->is_on_gpu || gpu_of[holder->rank] != gpu_of[taker.rank]) continue;
    if (holder->rank == taker.rank) return holder;
    if (found == nullptr && !holder->is_private) found = holder;
  }
  return found;
}

}  // namespace

ReshardPlan plan_resharding(const Tensors& tensors, std::span<const int> host_of, std::span<const int> gpu_of,
                            const OwnShards& own) {
  std::vector<Cell> cells;
  for (const auto& [name, tensor] : tensors) std::ranges::move(cut_into_cells(name, tensor), std::back_inserter(cells));
  // Those that leave no choice go first, so that the others can make up for them.
  std::ranges::stable_sort(cells, {}, [](const Cell& cell) { return cell.holders.size(); });
  ReshardPlanner planner(host_of, own);
  ReshardPlan plan;
  for (Cell& cell : cells) {
    std::erase_if(cell.takers, [&](const Claim* taker) {
      const Claim* const holder = holder_on_gpu_of(*taker, cell.holders, gpu_of);
      if (holder == nullptr) return false;
      if (holder->rank == own.rank || taker->rank == own.rank) plan.direct.push_back({cell.box, holder, taker});
      plan.ranks_read_each_other |= holder->rank != taker->rank;
      return true;
    });
    planner.add(cell);
  }
  planner.finish(plan);
  return plan;
}

}  // namespace unisono::impl
