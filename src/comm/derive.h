// Communicators that are made from another. Their ranks know each other already, and set up through the parent.
#pragma once

#include "comm/communicator.h"

namespace unisono::impl {

struct Offspring {
  std::string name;
  Seconds timeout;
};

// The first two return null on a rank that is left out.
std::unique_ptr<Communicator> make_subset(Communicator& parent, std::span<const int> ranks, const Offspring& offspring);
std::unique_ptr<Communicator> make_split(Communicator& parent, int color, int key, const Offspring& offspring);
std::unique_ptr<Communicator> make_duplicate(Communicator& parent, const Offspring& offspring);

}  // namespace unisono::impl
