// Rooted algorithms along binomial trees and chains.

#include <algorithm>

#include "plans/algorithms.h"

namespace unisono::impl {
namespace {

// Ranks that pass something on, beginning with the one that has it.
using Line = std::vector<int>;
using Spread = int (*)(Plan& plan, const Line& line, int index, int round, Slice data);

int spread_by_tree(Plan& plan, const Line& line, int index, int round, Slice data) {
  for (int distance = 1; distance < int(line.size()); distance *= 2, ++round) {
    if (index < distance && index + distance < int(line.size())) plan.send(round, line[index + distance], data);
    if (index >= distance && index < 2 * distance) plan.receive(round, line[index - distance], data);
  }
  return round;
}

// Every link carries the message once, and all are busy at the same time once the first piece is through.
int spread_by_chain(Plan& plan, const Line& line, int index, int round, Slice data) {
  const int length = int(line.size());
  if (index > 0 && index < length) plan.receive(round + index - 1, line[index - 1], data);
  if (index + 1 < length) plan.send(round + index, line[index + 1], data);
  return round + length - 1;
}

// First between hosts, each of which gets the data once, and then inside them.
int spread(Plan& plan, const Team& team, int round, Spread how, Slice data) {
  const Domains& domains = team.domains;
  const auto starting_with = [](Line line, int first) {
    std::rotate(line.begin(), std::find(line.begin(), line.end(), first), line.end());
    return line;
  };
  const auto along = [&](const Line& line, int start) {
    const auto own = std::find(line.begin(), line.end(), team.rank);
    return how(plan, line, own == line.end() ? 2 * team.size : int(own - line.begin()), start, data);
  };
  Line leaders(domains.count());
  for (int host = 0; host < domains.count(); ++host) leaders[host] = domains.ranks_of(host).front();
  leaders[domains.of(team.root)] = team.root;
  round = along(starting_with(leaders, team.root), round);
  const int host = domains.of(team.rank);
  along(starting_with(domains.ranks_of(host), leaders[host]), round);
  return round + team.size - domains.count();
}

// Calls visit(level, peer, is_parent, subtree) for each edge of this rank, in the binomial tree over the ranks as
// counted from the root. `subtree` holds the ranks at or below the edge's lower end.
template <class Visit>
void for_each_edge(const Team& team, const Visit& visit) {
  const int index = team.before(team.root);
  for (int level = 0; level < doublings(team.size); ++level) {
    const int distance = 1 << level;
    const int lower = index | distance;
    if (index % distance != 0 || lower >= team.size) continue;
    std::vector<int> subtree;
    for (int i = lower; i < std::min(lower + distance, team.size); ++i) subtree.push_back((team.root + i) % team.size);
    visit(level, lower == index ? team.before(distance) : team.after(distance), lower == index, subtree);
  }
}

// Where a rank keeps a block that passes through it.
class Waypoints {
 public:
  Waypoints(Plan& plan, const Team& team, Slice own, Buffer at_root) : plan_(plan), slices_(team.size) {
    for (int block = 0; block < team.size && team.rank == team.root; ++block)
      slices_[block] = {at_root, Form::elements, block};
    slices_[team.rank] = own;
  }

  Slice of(int block) {
    if (slices_[block].buffer == Buffer::none) slices_[block] = plan_.scratch(block, Form::elements);
    return slices_[block];
  }

 private:
  Plan& plan_;
  std::vector<Slice> slices_;
};

void transfer(Plan& plan, int round, int peer, bool sending, Slice slice) {
  (sending ? plan.sends : plan.receives).push_back({round, peer, slice});
}

// A subtree's result is held by the root if it is in there, and else by the lowest rank. Returns this rank's latest
// result.
Slice reduce_subtree(Plan& plan, const Team& team, int round, int first, int end) {
  if (end - first == 1) return operand(0);
  const auto holder = [&](int from, int to) { return team.root >= from && team.root < to ? team.root : from; };
  const int middle = split_point(first, end);
  const bool on_the_left = team.rank < middle;
  const Slice mine = reduce_subtree(plan, team, round, on_the_left ? first : middle, on_the_left ? middle : end);
  if (team.rank != (on_the_left ? holder(first, middle) : holder(middle, end))) return mine;
  round += doublings(end - first) - 1;
  if (team.rank != holder(first, end)) {
    plan.send(round, holder(first, end), mine);
    return mine;
  }
  const Form form = (on_the_left ? end - middle : middle - first) == 1 ? Form::operand : Form::partial;
  const Slice theirs =
      plan.receive(round, on_the_left ? holder(middle, end) : holder(first, middle), plan.scratch(0, form));
  std::vector halves = on_the_left ? std::vector{mine, theirs} : std::vector{theirs, mine};
  if (end - first < team.size) return plan.combine(round, std::move(halves));
  plan.finish(round, std::move(halves), output(0), team.size);
  return output(0);
}

}  // namespace

int broadcast_tree(Plan& plan, const Team& team, int round) {
  return spread(plan, team, round, spread_by_tree, output(0));
}
int broadcast_chain(Plan& plan, const Team& team, int round) {
  plan.hops = std::max(0, team.domains.count() - 2);
  return spread(plan, team, round, spread_by_chain, output(0));
}
int fan_out_tree(Plan& plan, const Team& team, int round) { return spread(plan, team, round, spread_by_tree, kSignal); }

int fan_in_tree(Plan& plan, const Team& team, int round) {
  for_each_edge(team, [&](int level, int peer, bool is_parent, const auto& /*subtree*/) {
    transfer(plan, round + level, peer, is_parent, kSignal);
  });
  return round + doublings(team.size);
}

int gather_tree(Plan& plan, const Team& team, int round, Slice own) {
  Waypoints waypoints(plan, team, own, Buffer::output);
  for_each_edge(team, [&](int level, int peer, bool is_parent, const auto& subtree) {
    for (const int block : subtree) transfer(plan, round + level, peer, is_parent, waypoints.of(block));
  });
  return round + doublings(team.size);
}

int scatter_tree(Plan& plan, const Team& team, int round) {
  const int end = round + doublings(team.size);
  if (team.rank == team.root) plan.copy(round, input(team.rank), output(team.rank));
  Waypoints waypoints(plan, team, output(team.rank), Buffer::input);
  for_each_edge(team, [&](int level, int peer, bool is_parent, const auto& subtree) {
    for (const int block : subtree) transfer(plan, end - 1 - level, peer, !is_parent, waypoints.of(block));
  });
  return end;
}

int reduce_tree(Plan& plan, const Team& team, int round) {
  if (team.size == 1) plan.finish(round, {operand(0)}, output(0), 1);
  reduce_subtree(plan, team, round, 0, team.size);
  return round + doublings(team.size);
}

}  // namespace unisono::impl
