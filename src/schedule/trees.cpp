// Rooted algorithms along binomial trees and chains.

#include <algorithm>

#include "schedule/algorithms.h"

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
int spread(Plan& plan, const Group& group, int round, Spread how, Slice data) {
  const Topology& topology = group.topology;
  const auto starting_with = [](Line line, int first) {
    std::rotate(line.begin(), std::find(line.begin(), line.end(), first), line.end());
    return line;
  };
  const auto along = [&](const Line& line, int start) {
    const auto own = std::find(line.begin(), line.end(), group.rank);
    return how(plan, line, own == line.end() ? 2 * group.size : int(own - line.begin()), start, data);
  };
  Line leaders(topology.host_count());
  for (int host = 0; host < topology.host_count(); ++host) leaders[host] = topology.ranks_of(host).front();
  leaders[topology.host_of(group.root)] = group.root;
  round = along(starting_with(leaders, group.root), round);
  const int host = topology.host_of(group.rank);
  along(starting_with(topology.ranks_of(host), leaders[host]), round);
  return round + group.size - topology.host_count();
}

// Calls visit(level, peer, is_parent, subtree) for each edge of this rank, in the binomial tree over the ranks as
// counted from the root. `subtree` holds the ranks at or below the edge's lower end.
template <class Visit>
void for_each_edge(const Group& group, const Visit& visit) {
  const int index = group.before(group.root);
  for (int level = 0; level < doublings(group.size); ++level) {
    const int distance = 1 << level;
    const int lower = index | distance;
    if (index % distance != 0 || lower >= group.size) continue;
    std::vector<int> subtree;
    for (int i = lower; i < std::min(lower + distance, group.size); ++i)
      subtree.push_back((group.root + i) % group.size);
    visit(level, lower == index ? group.before(distance) : group.after(distance), lower == index, subtree);
  }
}

// Where a rank keeps a block that passes through it.
class Waypoints {
 public:
  Waypoints(Plan& plan, const Group& group, Slice own, Buffer at_root) : plan_(plan), slices_(group.size) {
    for (int block = 0; block < group.size && group.rank == group.root; ++block)
      slices_[block] = {at_root, Form::elements, block};
    slices_[group.rank] = own;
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
Slice reduce_subtree(Plan& plan, const Group& group, int round, int first, int end) {
  if (end - first == 1) return operand(0);
  const auto holder = [&](int from, int to) { return group.root >= from && group.root < to ? group.root : from; };
  const int middle = split_point(first, end);
  const bool on_the_left = group.rank < middle;
  const Slice mine = reduce_subtree(plan, group, round, on_the_left ? first : middle, on_the_left ? middle : end);
  if (group.rank != (on_the_left ? holder(first, middle) : holder(middle, end))) return mine;
  round += doublings(end - first) - 1;
  if (group.rank != holder(first, end)) {
    plan.send(round, holder(first, end), mine);
    return mine;
  }
  const Form form = (on_the_left ? end - middle : middle - first) == 1 ? Form::operand : Form::partial;
  const Slice theirs =
      plan.receive(round, on_the_left ? holder(middle, end) : holder(first, middle), plan.scratch(0, form));
  std::vector halves = on_the_left ? std::vector{mine, theirs} : std::vector{theirs, mine};
  if (end - first < group.size) return plan.combine(round, std::move(halves));
  plan.finish(round, std::move(halves), output(0), group.size);
  return output(0);
}

}  // namespace

int broadcast_tree(Plan& plan, const Group& group, int round) {
  return spread(plan, group, round, spread_by_tree, output(0));
}
int broadcast_chain(Plan& plan, const Group& group, int round) {
  plan.relays = std::max(0, group.topology.host_count() - 2);
  return spread(plan, group, round, spread_by_chain, output(0));
}
int fan_out_tree(Plan& plan, const Group& group, int round) {
  return spread(plan, group, round, spread_by_tree, kSignal);
}

int fan_in_tree(Plan& plan, const Group& group, int round) {
  for_each_edge(group, [&](int level, int peer, bool is_parent, const auto& /*subtree*/) {
    transfer(plan, round + level, peer, is_parent, kSignal);
  });
  return round + doublings(group.size);
}

int gather_tree(Plan& plan, const Group& group, int round, Slice own) {
  Waypoints waypoints(plan, group, own, Buffer::output);
  for_each_edge(group, [&](int level, int peer, bool is_parent, const auto& subtree) {
    for (const int block : subtree) transfer(plan, round + level, peer, is_parent, waypoints.of(block));
  });
  return round + doublings(group.size);
}

int scatter_tree(Plan& plan, const Group& group, int round) {
  const int end = round + doublings(group.size);
  if (group.rank == group.root) plan.copy(round, input(group.rank), output(group.rank));
  Waypoints waypoints(plan, group, output(group.rank), Buffer::input);
  for_each_edge(group, [&](int level, int peer, bool is_parent, const auto& subtree) {
    for (const int block : subtree) transfer(plan, end - 1 - level, peer, !is_parent, waypoints.of(block));
  });
  return end;
}

int reduce_tree(Plan& plan, const Group& group, int round) {
  if (group.size == 1) plan.finish(round, {operand(0)}, output(0), 1);
  reduce_subtree(plan, group, round, 0, group.size);
  return round + doublings(group.size);
}

}  // namespace unisono::impl
