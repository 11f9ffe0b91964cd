// Every algorithm by name.
#pragma once

#include "base/call.h"
#include "plans/plan.h"
#include "plans/team.h"

namespace unisono::impl {

struct PlannedAlgorithm {
  // Without boards, the model does not choose one that `needs` them.
  enum class BoardUse : uint8_t { none, gains, needs };

  std::string_view name;
  void (*build)(Plan& plan, const Team& team);
  BoardUse board_use = BoardUse::none;
};

std::span<const PlannedAlgorithm> algorithms_for(Collective collective);

// The size by which algorithms are chosen: the bytes of a rank's larger buffer, or zero where only pairs know the
// lengths.
size_t message_bytes(const Signature& signature, int ranks);

// Its transfers are grouped by peer, and within that are in the order in which they travel.
Plan make_plan(const PlannedAlgorithm& algorithm, const Team& team, bool scaled);

}  // namespace unisono::impl
