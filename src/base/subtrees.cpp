#include "base/subtrees.h"

#include <algorithm>
#include <bit>

namespace unisono::impl {
namespace {

// One reduction can take all nodes of one height, so only those that are still in pieces need steps before it.
// NOLINTNEXTLINE(misc-no-recursion): each level is lower than the one before.
void add_join(std::span<const Subtree> all, int begin, int end, JoinOrder& order) {
  int width = 1;
  for (int index = begin; index < end; ++index)
    width = std::max(width, int(std::bit_ceil(unsigned(all[index].length()))));
  std::vector<int> sources;
  for (int from = begin, to = begin; from < end; from = to) {
    while (to < end && all[to].first / width == all[from].first / width) ++to;
    if (to - from > 1) add_join(all, from, to, order);
    sources.push_back(to - from > 1 ? int(all.size() + order.size()) - 1 : from);
  }
  order.push_back(std::move(sources));
}

}  // namespace

// A node is an aligned run of a power of two of parts, cut off at the last part.
std::vector<Subtree> subtrees_within(int first, int end, int total) {
  std::vector<Subtree> subtrees;
  while (first < end) {
    const int rest = end - first;
    const int fitting = int(end == total ? std::bit_ceil(unsigned(rest)) : std::bit_floor(unsigned(rest)));
    const int width = first == 0 ? fitting : std::min(fitting, first & -first);
    subtrees.push_back({first, std::min(first + width, end)});
    first = subtrees.back().end;
  }
  return subtrees;
}

JoinOrder join_order(std::span<const Subtree> subtrees) {
  JoinOrder order;
  add_join(subtrees, 0, int(subtrees.size()), order);
  return order;
}

}  // namespace unisono::impl
