// The reduction order over parts, in pieces that ranks can compute apart. All here is pure.
#pragma once

#include <span>
#include <vector>

namespace unisono::impl {

// A node of the reduction order: the parts from `first` up to `end`.
struct Subtree {
  int first;
  int end;

  [[nodiscard]] int length() const { return end - first; }
  bool operator==(const Subtree&) const = default;
};

// The largest subtrees within a run of parts, in order. There are at most two of each height.
std::vector<Subtree> subtrees_within(int first, int end, int total);

// Each step is one reduction, and lists its sources by number: first come the given subtrees, and then the results of
// the steps. The last step gives the whole.
using JoinOrder = std::vector<std::vector<int>>;

// For neighbouring subtrees that together make one.
JoinOrder join_order(std::span<const Subtree> subtrees);

}  // namespace unisono::impl
