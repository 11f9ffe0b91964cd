#include "bench/collective.h"

#include <array>

namespace unisono::tools {
namespace {

double all_but_one(double ranks) { return (ranks - 1) / ranks; }
double twice_each(double ranks) { return 2 * ranks; }
double once_each_and_once_more(double ranks) { return ranks + 1; }
double none(double /*ranks*/) { return 0; }

constexpr std::array kCollectives{
    Collective{
        "all_reduce", false, false, true, false, [](double ranks) { return 2 * all_but_one(ranks); }, twice_each,
        [](const Arguments& a) { return unisono_all_reduce(a.comm, a.in, a.out, a.count, a.type, a.op, a.options); }},
    Collective{"reduce_scatter", true, false, true, false, all_but_one, once_each_and_once_more,
               [](const Arguments& a) {
                 return unisono_reduce_scatter(a.comm, a.in, a.out, a.count, a.type, a.op, a.options);
               }},
    Collective{"all_gather", false, true, false, false, all_but_one, once_each_and_once_more,
               [](const Arguments& a) { return unisono_all_gather(a.comm, a.in, a.out, a.count, a.type, a.options); }},
    Collective{"all_to_all", true, true, false, false, all_but_one, twice_each,
               [](const Arguments& a) { return unisono_all_to_all(a.comm, a.in, a.out, a.count, a.type, a.options); }},
    Collective{"broadcast", false, false, false, true, [](double /*ranks*/) { return 1.0; },
               [](double ranks) { return ranks; },
               [](const Arguments& a) { return unisono_broadcast(a.comm, a.out, a.count, a.type, a.root, a.options); }},
    Collective{"barrier", false, false, false, false, none, none,
               [](const Arguments& a) { return unisono_barrier(a.comm, a.options); }},
};

}  // namespace

std::span<const Collective> collectives() { return kCollectives; }

}  // namespace unisono::tools
