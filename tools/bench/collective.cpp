#include "bench/collective.h"

#include <array>
#include <cmath>
#include <unisono/unisono.hpp>

namespace unisono::tools {
namespace {

double all_but_one(double ranks) { return (ranks - 1) / ranks; }
double once_each(double ranks) { return ranks; }
double twice_each(double ranks) { return 2 * ranks; }
double once_each_and_once_more(double ranks) { return ranks + 1; }
double once(double /*ranks*/) { return 1; }
double twice(double /*ranks*/) { return 2; }
double never(double /*ranks*/) { return 0; }

int left_of(const Place& place) { return (place.rank + place.ranks - 1) % place.ranks; }
int right_of(const Place& place) { return (place.rank + 1) % place.ranks; }
bool has_partner(const Place& place) { return (place.rank ^ 1) < place.ranks; }

// The even rank of a pair sends its input, and the odd one sends back what it got.
unisono_status bounce(const Arguments& a) {
  if (!has_partner(a)) {
    check(unisono_group_begin());  // An empty group does nothing, and still gives a request.
    return unisono_group_end(a.options);
  }
  if (a.step != a.rank % 2) return unisono_receive(a.comm, a.out, a.count, a.type, a.rank ^ 1, 0, a.options);
  return unisono_send(a.comm, a.step == 0 ? a.in : a.out, a.count, a.type, a.rank ^ 1, 0, a.options);
}

// Block 0 faces left and block 1 right. The tags tell the two apart where both neighbours are one rank.
unisono_status exchange_halo(const Arguments& a) {
  const unisono_options of_message{.size = sizeof of_message, .stream = a.options->stream};
  unisono_options of_group = *a.options;
  of_group.stream = nullptr;
  check(unisono_group_begin());
  for (int side = 0; side < 2; ++side) {
    const int peer = side == 0 ? left_of(a) : right_of(a);
    const size_t offset = side * a.count * unisono_type_size(a.type);
    check(
        unisono_receive(a.comm, static_cast<std::byte*>(a.out) + offset, a.count, a.type, peer, 1 - side, &of_message));
    check(unisono_send(a.comm, static_cast<const std::byte*>(a.in) + offset, a.count, a.type, peer, side, &of_message));
  }
  return unisono_group_end(&of_group);
}

// A call that gives the same results as `model`.
constexpr Collective like(Collective model, const char* name, unisono_status (*call)(const Arguments&)) {
  model.name = name;
  model.call = call;
  return model;
}

constexpr Collective kAllReduce{
    .name = "all_reduce",
    .reduction = Reduction::of_all,
    .origin = [](const Place& p, int /*block*/) { return Origin{0, p.ranks}; },
    .bus_factor = [](double ranks) { return 2 * all_but_one(ranks); },
    .traffic = twice_each,
    .call =
        [](const Arguments& a) { return unisono_all_reduce(a.comm, a.in, a.out, a.count, a.type, a.op, a.options); }};

constexpr Collective kReduceScatter{.name = "reduce_scatter",
                                    .input = BlockCount::per_rank,
                                    .reduction = Reduction::of_all,
                                    .origin = [](const Place& p, int /*block*/) { return Origin{0, p.ranks, p.rank}; },
                                    .bus_factor = all_but_one,
                                    .traffic = once_each_and_once_more,
                                    .call =
                                        [](const Arguments& a) {
                                          return unisono_reduce_scatter(a.comm, a.in, a.out, a.count, a.type, a.op,
                                                                        a.options);
                                        }};

constexpr Collective kAllGather{
    .name = "all_gather",
    .output = BlockCount::per_rank,
    .origin = [](const Place& /*place*/, int block) { return Origin{block, 1}; },
    .bus_factor = all_but_one,
    .traffic = once_each_and_once_more,
    .call = [](const Arguments& a) { return unisono_all_gather(a.comm, a.in, a.out, a.count, a.type, a.options); }};

constexpr Collective kAllToAll{
    .name = "all_to_all",
    .input = BlockCount::per_rank,
    .output = BlockCount::per_rank,
    .origin = [](const Place& p, int block) { return Origin{block, 1, p.rank}; },
    .bus_factor = all_but_one,
    .traffic = twice_each,
    .call = [](const Arguments& a) { return unisono_all_to_all(a.comm, a.in, a.out, a.count, a.type, a.options); }};

constexpr Collective kBroadcast{
    .name = "broadcast",
    .placement = Placement::in_place,
    .rooted = true,
    .origin = [](const Place& p, int /*block*/) { return Origin{p.root, 1}; },
    .bus_factor = once,
    .traffic = once_each,
    .call = [](const Arguments& a) { return unisono_broadcast(a.comm, a.out, a.count, a.type, a.root, a.options); }};

constexpr Collective kBarrier{.name = "barrier",
                              .input = BlockCount::none,
                              .output = BlockCount::none,
                              .bus_factor = never,
                              .traffic = never,
                              .call = [](const Arguments& a) { return unisono_barrier(a.comm, a.options); }};

constexpr Collective kReduce{
    .name = "reduce",
    .reduction = Reduction::of_all,
    .rooted = true,
    .origin = [](const Place& p, int /*block*/) { return p.rank == p.root ? Origin{0, p.ranks} : Origin{}; },
    .bus_factor = once,
    .traffic = once_each_and_once_more,
    .call =
        [](const Arguments& a) {
          return unisono_reduce(a.comm, a.in, a.out, a.count, a.type, a.op, a.root, a.options);
        }};

constexpr Collective kGather{
    .name = "gather",
    .output = BlockCount::per_rank,
    .rooted = true,
    .origin = [](const Place& p, int block) { return p.rank == p.root ? Origin{block, 1} : Origin{}; },
    .bus_factor = all_but_one,
    .traffic = twice,
    .call = [](const Arguments& a) { return unisono_gather(a.comm, a.in, a.out, a.count, a.type, a.root, a.options); }};

constexpr Collective kScatter{
    .name = "scatter",
    .input = BlockCount::per_rank,
    .rooted = true,
    .origin = [](const Place& p, int /*block*/) { return Origin{p.root, 1, p.rank}; },
    .bus_factor = all_but_one,
    .traffic = twice,
    .call =
        [](const Arguments& a) { return unisono_scatter(a.comm, a.in, a.out, a.count, a.type, a.root, a.options); }};

constexpr Collective kScan{
    .name = "scan",
    .reduction = Reduction::of_prefix,
    .origin = [](const Place& p, int /*block*/) { return Origin{0, p.rank + 1}; },
    .bus_factor = once,
    .traffic = twice_each,
    .call = [](const Arguments& a) { return unisono_scan(a.comm, a.in, a.out, a.count, a.type, a.op, a.options); }};

constexpr Collective kExscan{
    .name = "exscan",
    .reduction = Reduction::of_prefix,
    .origin = [](const Place& p, int /*block*/) { return Origin{0, p.rank}; },
    .bus_factor = once,
    .traffic = [](double ranks) { return twice_each(ranks - 1); },
    .call = [](const Arguments& a) { return unisono_exscan(a.comm, a.in, a.out, a.count, a.type, a.op, a.options); }};

constexpr Collective kFanIn{.name = "fan_in",
                            .input = BlockCount::none,
                            .output = BlockCount::none,
                            .rooted = true,
                            .bus_factor = never,
                            .traffic = never,
                            .call = [](const Arguments& a) { return unisono_fan_in(a.comm, a.root, a.options); }};

constexpr Collective kPingPong{
    .name = "ping_pong",
    .steps = 2,
    .origin = [](const Place& p, int /*block*/) { return has_partner(p) ? Origin{p.rank & ~1, 1} : Origin{}; },
    .bus_factor = once,
    .traffic = [](double ranks) { return twice_each(std::floor(ranks / 2)); },
    .call = bounce};

constexpr Collective kHalo{
    .name = "halo",
    .input = BlockCount::two,
    .output = BlockCount::two,
    .placement = Placement::out_of_place,
    .origin = [](const Place& p, int block) { return Origin{block == 0 ? left_of(p) : right_of(p), 1, 1 - block}; },
    .bus_factor = once,
    .traffic = twice_each,
    .call = exchange_halo};

constexpr std::array kCollectives{
    kAllReduce,
    kReduceScatter,
    kAllGather,
    kAllToAll,
    kBroadcast,
    kBarrier,
    kReduce,
    kGather,
    kScatter,
    kScan,
    kExscan,
    kFanIn,
    like(kFanIn, "fan_out", [](const Arguments& a) { return unisono_fan_out(a.comm, a.root, a.options); }),
    like(kGather, "gatherv",
         [](const Arguments& a) {
           return unisono_gatherv(a.comm, a.in, a.count, a.out, a.counts, a.offsets, a.type, a.root, a.options);
         }),
    like(kScatter, "scatterv",
         [](const Arguments& a) {
           return unisono_scatterv(a.comm, a.in, a.counts, a.offsets, a.out, a.count, a.type, a.root, a.options);
         }),
    like(kAllGather, "all_gatherv",
         [](const Arguments& a) {
           return unisono_all_gatherv(a.comm, a.in, a.out, a.counts, a.offsets, a.type, a.options);
         }),
    like(kReduceScatter, "reduce_scatterv",
         [](const Arguments& a) {
           return unisono_reduce_scatterv(a.comm, a.in, a.counts, a.offsets, a.out, a.type, a.op, a.options);
         }),
    like(kAllToAll, "all_to_allv",
         [](const Arguments& a) {
           return unisono_all_to_allv(a.comm, a.in, a.counts, a.offsets, a.out, a.counts, a.offsets, a.type, a.options);
         }),
    kPingPong,
    kHalo,
};

}  // namespace

std::span<const Collective> collectives() { return kCollectives; }

}  // namespace unisono::tools
