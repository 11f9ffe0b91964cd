// Algorithms of log n rounds, at distances 1, 2, 4... Those that reduce merge neighbouring runs of ranks, which are the
// subtrees of the reduction order.

#include <algorithm>
#include <array>
#include <optional>

#include "plans/algorithms.h"
#include "plans/runs.h"

namespace unisono::impl {
namespace {

// After each round, every member of a run has that run's reduction. `prefix` collects the runs to the left, nearest
// first, which is just how the reduction order nests them.
int scan(Plan& plan, const Team& team, int round, std::optional<Slice> prefix) {
  const int spanned = prefix ? team.rank + 1 : team.rank;
  const int levels = doublings(team.size);
  Slice total = operand(0);
  for (int level = 0; level < levels; ++level) {
    const Merge merge(team, level);
    const int partner = team.rank ^ (1 << level);
    if (partner >= team.size) continue;
    const bool on_the_left = merge.left.has(team.rank);
    const bool total_is_needed = merge.whole.first + merge.whole.length < team.size;
    if (on_the_left || total_is_needed) plan.send(round + level, partner, total);
    if (on_the_left && !total_is_needed) continue;
    const Slice theirs = plan.receive(round + level, partner, plan.scratch(0, merge.left.form()));
    if (!on_the_left) prefix = prefix ? plan.combine(round + level, {theirs, *prefix}) : theirs;
    if (total_is_needed)
      total = plan.combine(round + level, on_the_left ? std::vector{total, theirs} : std::vector{theirs, total});
  }
  if (prefix) plan.finish(round + std::max(levels - 1, 0), {*prefix}, output(0), spanned);
  return round + std::max(levels, 1);
}

}  // namespace

// The two runs trade their whole results. The members of a short right run serve several of the left.
int all_reduce_doubling_from(Plan& plan, const Team& team, int round, int run, Slice total) {
  for (int level = doublings(run); level < doublings(team.size); ++level, ++round) {
    const Merge merge(team, level);
    if (merge.right.length == 0) continue;
    const bool on_the_left = merge.left.has(team.rank);
    const Run& mine = on_the_left ? merge.left : merge.right;
    const Run& other = on_the_left ? merge.right : merge.left;
    for (int index = team.rank - mine.first; index < other.length; index += mine.length)
      plan.send(round, other.first + index, total);
    const Slice theirs = plan.receive(round, other.first + (team.rank - mine.first) % other.length,
                                      plan.scratch(total.block, other.form()));
    std::vector halves = on_the_left ? std::vector{total, theirs} : std::vector{theirs, total};
    if (merge.last) {
      plan.finish(round, std::move(halves), output(total.block), team.size);
    } else {
      total = plan.combine(round, std::move(halves));
    }
  }
  return round;
}

int all_reduce_doubling(Plan& plan, const Team& team, int round) {
  if (team.size == 1) plan.finish(round, {operand(0)}, output(0), 1);
  return all_reduce_doubling_from(plan, team, round, 1, operand(0));
}

// A run keeps each block's partial result on one of its members, so what a rank holds and sends halves in every round.
// About as few bytes as the direct form, over log n connections.
int reduce_scatter_halving(Plan& plan, const Team& team, int round, Slice target) {
  if (team.size == 1) return reduce_scatter_direct(plan, team, round, target);
  std::vector<Slice> held(team.size);
  for (int block = 0; block < team.size; ++block) held[block] = operand(block);
  for (int level = 0; level < doublings(team.size); ++level, ++round) {
    const Merge merge(team, level);
    for (int block = 0; block < team.size && merge.right.length != 0; ++block) {
      const int keeper = merge.whole.member(block);
      const auto bring = [&](const Run& run) {
        const int holder = run.member(block);
        if (holder == team.rank && keeper != team.rank) plan.send(round, keeper, held[block]);
        return keeper == team.rank && holder != team.rank ? plan.receive(round, holder, plan.scratch(block, run.form()))
                                                          : held[block];
      };
      const std::array halves{bring(merge.left), bring(merge.right)};
      if (keeper != team.rank) continue;
      if (merge.last) {
        plan.finish(round, {halves[0], halves[1]}, target, team.size);
      } else {
        held[block] = plan.combine(round, {halves[0], halves[1]});
      }
    }
  }
  return round;
}

// Each round halves the distance between the blocks that a rank has. So the longest messages go between neighbours,
// which often share a host. With a power of two of ranks they trade in pairs, and otherwise in Bruck's ring.
int all_gather_doubling(Plan& plan, const Team& team, int round, Slice own) {
  const bool in_pairs = std::has_single_bit(unsigned(team.size));
  for (int distance = 1 << doublings(team.size) >> 1; distance >= 1; distance /= 2, ++round) {
    const int to = in_pairs ? team.rank ^ distance : team.before(distance);
    const int from = in_pairs ? to : team.after(distance);
    for (int index = 0; distance + index < team.size; index += 2 * distance) {
      plan.send(round, to, index == 0 ? own : output(team.after(index)));
      plan.receive(round, from, output((from + index) % team.size));
    }
  }
  return round;
}

int barrier_doubling(Plan& plan, const Team& team, int round) {
  for (int distance = 1; distance < team.size; distance *= 2, ++round) {
    plan.send(round, team.after(distance), kSignal);
    plan.receive(round, team.before(distance), kSignal);
  }
  return round;
}

int scan_doubling(Plan& plan, const Team& team, int round) { return scan(plan, team, round, operand(0)); }
int exscan_doubling(Plan& plan, const Team& team, int round) { return scan(plan, team, round, std::nullopt); }

}  // namespace unisono::impl
