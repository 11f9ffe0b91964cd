// Communicators that are made from another. Their ranks know each other already, and set up through the parent.
#pragma once

#include "comm/communicator.h"

namespace unisono::impl {

struct Offspring {
  std::string name;
  Seconds timeout;
};

// What takes a communicator's place when ranks go or come.
struct Successor {
  std::unique_ptr<Communicator> communicator;
  uint64_t finished_by_all = 0;  // Calls of the old one.
};

// The call under whose name the steps run, and one such step.
Call users_call(Collective collective, const Offspring& offspring);
void run_step(Communicator& parent, const Call& whole, const Arguments& arguments);

// The first two return null on a rank that is left out.
std::unique_ptr<Communicator> make_subset(Communicator& parent, std::span<const int> ranks, const Offspring& offspring);
std::unique_ptr<Communicator> make_split(Communicator& parent, int color, int key, const Offspring& offspring);
std::unique_ptr<Communicator> make_duplicate(Communicator& parent, const Offspring& offspring);

}  // namespace unisono::impl
