// Seeded random layouts. The reference is a function from a tensor's index to its value, and moves no data.
#pragma once

#include "support/conformance.h"

namespace unisono::testing {

struct LayoutBounds {
  int tensors;
  size_t most_elements;
  size_t most_dimensions = 4;
};

// Each shard lies in one of `memories`, or else in host memory. The first gives the options. Returns what this rank has
// sent in the first run.
uint64_t expect_exact_weights(Communicator& world, uint64_t seed, const LayoutBounds& bounds,
                              std::span<Buffers* const> memories = {});

}  // namespace unisono::testing
