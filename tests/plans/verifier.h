// Proves a set of plans right by running them on symbols instead of data.
#pragma once

#include "plans/catalog.h"

namespace unisono::impl {

struct Claim {
  Collective collective;
  int root = 0;
  bool in_place = false;
  bool scaled = false;
  std::vector<int> cuts{};  // As in Team. In place, the output is then one of the rank's parts.
};

// Empty if the plans, one per rank, give the collective's result in the reduction order, cannot deadlock without
// buffering, and let no rank finish before it has heard from all that it must. Otherwise the first fault.
std::string find_fault(const Claim& claim, std::span<const Plan> plans);
// The same for the rules of Plan::board_rounds.
std::string find_fault_on_boards(const Domains& hosts, std::span<const Plan> plans);

}  // namespace unisono::impl
