#pragma once

#include "comm/derive.h"

namespace unisono::impl {

struct Survivors {
  std::unique_ptr<Communicator> communicator;
  uint64_t finished_by_all;
};

// Ends `old`, and makes a communicator of the ranks that do the same.
Survivors shrink(Communicator& old, Seconds patience, const Offspring& offspring);

}  // namespace unisono::impl
