// Neighbouring runs of ranks that merge in log n rounds, as the subtrees of the reduction order do.
#pragma once

#include "plans/plan.h"
#include "plans/team.h"

namespace unisono::impl {

struct Run {
  int first;
  int length;

  [[nodiscard]] bool has(int rank) const { return rank >= first && rank < first + length; }
  [[nodiscard]] Form form() const { return length == 1 ? Form::operand : Form::partial; }
  // Shares `index` out among the members. In a whole run, one that is twice as long picks the same member or its
  // partner.
  [[nodiscard]] int member(int index) const { return first + index % int(std::bit_ceil(unsigned(length))) % length; }
};

// The two runs that merge around a rank. The right one may be short, or empty.
struct Merge {
  Merge(const Team& team, int level)
      : left{team.rank >> (level + 1) << (level + 1),
             std::min(1 << level, team.size - (team.rank >> (level + 1) << (level + 1)))},
        right{left.first + left.length, std::min(1 << level, team.size - left.first - left.length)},
        whole{left.first, left.length + right.length},
        last(whole.length == team.size) {}

  Run left;
  Run right;
  Run whole;
  bool last;
};

}  // namespace unisono::impl
