// Checks reductions over parts against the scalar reference.
#pragma once

#include "support/conformance.h"

namespace unisono::testing {

// The same on all ranks. From `seed`, each draws how it hands its parts over, and whether it works in place.
struct PartsScenario {
  std::vector<size_t> cuts;  // Each rank's first part, and then their total.
  bool scatters = false;
  size_t count = 0;
  unisono_type type = UNISONO_FLOAT32;
  unisono_type out_type = type;
  unisono_op op = UNISONO_SUM;
  bool states_total = false;
  uint64_t seed = 0;
};

std::vector<size_t> random_cuts(int ranks, size_t parts, Random& random);
PartsScenario draw_parts_scenario(std::vector<size_t> cuts, size_t most_count, Random& random);

// Accumulators always get host memory, whatever `buffers` are.
void expect_parts_conform(Communicator& world, const PartsScenario& scenario, Buffers& buffers);
void expect_parts_conform(Communicator& world, const PartsScenario& scenario);

// Each division serves two calls, so that the first has to learn it and the second finds it known.
void expect_random_parts_conform(Communicator& world, int divisions, size_t most_count, Buffers& buffers);

// The nearest value of a float type of at most 32 bits, with ties to even.
Bytes round_to(unisono_type type, double value);

}  // namespace unisono::testing
