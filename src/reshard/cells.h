#pragma once

#include "reshard/layout.h"

namespace unisono::impl {

// A box in which every element has the same holders and the same takers. Both are in the order of their ranks.
struct Cell {
  Box box;
  std::vector<const Claim*> holders;
  std::vector<const Claim*> takers;
};

// Disjoint cells that cover just what is wanted. Throws if one has no holder.
std::vector<Cell> cut_into_cells(const std::string& name, const Tensor& tensor);

}  // namespace unisono::impl
