#include "plans/catalog.h"

#include <algorithm>

#include "base/bytes.h"
#include "plans/algorithms.h"

namespace unisono::impl {
namespace {

int barrier(Plan& plan, const Team& team, int round) {
  return (team.domains.has_two_levels() ? barrier_two_level : barrier_doubling)(plan, team, round);
}

template <auto Part>
void alone(Plan& plan, const Team& team) {
  Part(plan, team, 0);
}

// Where some rank would not hear from all others, a barrier runs alongside. No rank then returns from a call that
// another made differently.
template <auto Part>
void agreed(Plan& plan, const Team& team) {
  Part(plan, team, 0);
  barrier(plan, team, 0);
}

// Pairwise lengths are compared as the data arrives, so here the barrier comes after.
template <auto Part>
void confirmed(Plan& plan, const Team& team) {
  barrier(plan, team, Part(plan, team, 0));
}

// Rank r owns block r: it collects that block from everyone, reduces it in rank order and sends the result back.
template <auto ReduceScatter, auto AllGather>
void all_reduce(Plan& plan, const Team& team) {
  plan.blocks = team.size;
  AllGather(plan, team, ReduceScatter(plan, team, 0, output(team.rank)), output(team.rank));
}

template <auto ReduceScatter, auto Gather = gather_direct>
void reduce(Plan& plan, const Team& team) {
  plan.blocks = team.size;
  const Slice own = team.rank == team.root ? output(team.rank) : plan.scratch(team.rank, Form::elements);
  Gather(plan, team, ReduceScatter(plan, team, 0, own), own);
}

template <auto ReduceScatter>
void reduce_scatter(Plan& plan, const Team& team) {
  ReduceScatter(plan, team, 0, output(team.rank));
}

template <auto AllGather>
void all_gather(Plan& plan, const Team& team) {
  plan.copy(0, input(team.rank), output(team.rank));
  AllGather(plan, team, 0, input(team.rank));
}

template <auto Gather>
int gather(Plan& plan, const Team& team, int round) {
  if (team.rank == team.root) plan.copy(round, input(team.rank), output(team.rank));
  return Gather(plan, team, round, input(team.rank));
}

using enum PlannedAlgorithm::BoardUse;
template <size_t Count>
using List = std::array<PlannedAlgorithm, Count>;

constexpr List<5> kAllReduce{{{"doubling", alone<all_reduce_doubling>},
                              {"direct", all_reduce<reduce_scatter_direct, all_gather_direct>},
                              {"halving", all_reduce<reduce_scatter_halving, all_gather_doubling>},
                              {"two_level", all_reduce<reduce_scatter_two_level, all_gather_two_level>, gains},
                              {"two_level_doubling", alone<all_reduce_two_level_doubling>, needs}}};
constexpr List<3> kReduceScatter{{{"halving", reduce_scatter<reduce_scatter_halving>},
                                  {"direct", reduce_scatter<reduce_scatter_direct>},
                                  {"two_level", reduce_scatter<reduce_scatter_two_level>, gains}}};
constexpr List<4> kAllReduceParts{{{"doubling", alone<all_reduce_parts_doubling>},
                                   {"direct", all_reduce<reduce_scatter_parts_direct, all_gather_direct>},
                                   {"halving", all_reduce<reduce_scatter_parts_halving, all_gather_doubling>},
                                   {"two_level", all_reduce<reduce_scatter_parts_two_level, all_gather_two_level>}}};
constexpr List<3> kReduceScatterParts{{{"halving", reduce_scatter<reduce_scatter_parts_halving>},
                                       {"direct", reduce_scatter<reduce_scatter_parts_direct>},
                                       {"two_level", reduce_scatter<reduce_scatter_parts_two_level>}}};
constexpr List<3> kAllGather{{{"doubling", all_gather<all_gather_doubling>},
                              {"direct", all_gather<all_gather_direct>},
                              {"two_level", all_gather<all_gather_two_level>, gains}}};
constexpr List<4> kReduce{{{"tree", agreed<reduce_tree>},
                           {"direct", reduce<reduce_scatter_direct>},
                           {"halving", reduce<reduce_scatter_halving>},
                           {"two_level", reduce<reduce_scatter_two_level, gather_two_level>, gains}}};
constexpr List<3> kBroadcast{{{"tree", agreed<broadcast_tree>},
                              {"chain", agreed<broadcast_chain>},
                              {"two_level", agreed<broadcast_two_level>, needs}}};
constexpr List<2> kGather{{{"tree", agreed<gather<gather_tree>>}, {"direct", agreed<gather<gather_direct>>}}};
constexpr List<2> kScatter{{{"tree", agreed<scatter_tree>}, {"direct", agreed<scatter_direct>}}};
constexpr List<1> kAllToAll{{{"direct", alone<all_to_all_direct>}}};
constexpr List<1> kScan{{{"doubling", agreed<scan_doubling>}}};
constexpr List<1> kExscan{{{"doubling", agreed<exscan_doubling>}}};
constexpr List<1> kBarrier{{{"doubling", alone<barrier>}}};
constexpr List<1> kFanIn{{{"tree", alone<fan_in_tree>}}};
constexpr List<1> kFanOut{{{"tree", alone<fan_out_tree>}}};
constexpr List<1> kGatherv{{{"direct", confirmed<gather<gather_direct>>}}};
constexpr List<1> kScatterv{{{"direct", confirmed<scatter_direct>}}};
constexpr List<1> kAllToAllv{{{"direct", confirmed<all_to_all_direct>}}};

}  // namespace

std::span<const PlannedAlgorithm> algorithms_for(Collective collective) {
  switch (collective) {
    case Collective::all_reduce: return kAllReduce;
    case Collective::reduce_scatter:
    case Collective::reduce_scatterv: return kReduceScatter;
    case Collective::all_gather:
    case Collective::all_gatherv: return kAllGather;
    case Collective::all_to_all: return kAllToAll;
    case Collective::broadcast: return kBroadcast;
    case Collective::barrier: return kBarrier;
    case Collective::reduce: return kReduce;
    case Collective::gather: return kGather;
    case Collective::scatter: return kScatter;
    case Collective::scan: return kScan;
    case Collective::exscan: return kExscan;
    case Collective::fan_in: return kFanIn;
    case Collective::fan_out: return kFanOut;
    case Collective::gatherv: return kGatherv;
    case Collective::scatterv: return kScatterv;
    case Collective::all_to_allv: return kAllToAllv;
    case Collective::all_reduce_parts: return kAllReduceParts;
    case Collective::reduce_scatter_parts: return kReduceScatterParts;
    default: return {};
  }
}

size_t message_bytes(const Signature& signature, int ranks) {
  const CollectiveInfo& collective = info(signature.collective);
  const size_t blocks = std::max(block_count(collective.in, ranks), block_count(collective.out, ranks));
  return signature.count * kTypes[signature.type].size * (collective.lengths == Lengths::equal ? blocks : 1);
}

Plan make_plan(const PlannedAlgorithm& algorithm, const Team& team, bool scaled) {
  Plan plan;
  algorithm.build(plan, team);
  if (scaled) scale_operands(plan);
  mark_board_transfers(plan, team);
  // Ranks begin with different peers, so that they do not all send to one at the same moment.
  const auto order = [&](const Transfer& a, const Transfer& b) {
    const auto distance = [&](int peer) { return (peer + team.size - team.rank) % team.size; };
    return std::pair(distance(a.peer), a.round) < std::pair(distance(b.peer), b.round);
  };
  std::stable_sort(plan.sends.begin(), plan.sends.end(), order);
  std::stable_sort(plan.receives.begin(), plan.receives.end(), order);
  return plan;
}

}  // namespace unisono::impl
