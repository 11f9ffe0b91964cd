// Communicators that are made from another. The first member makes an id, and sends it to the others through the
// parent.
#pragma once

#include "comm/communicator.h"

namespace unisono::impl {

struct Offspring {
  std::string name;
  Seconds timeout;
};

// What an id must reach for these ranks to meet.
unisono_reach reach_for(const Roster& roster, std::span<const int> ranks);

// Both return null on a rank that is left out.
std::unique_ptr<Communicator> make_subset(Communicator& parent, std::span<const int> ranks, const Offspring& offspring);
std::unique_ptr<Communicator> make_split(Communicator& parent, int color, int key, const Offspring& offspring);

}  // namespace unisono::impl
