#pragma once

#include <sched.h>

#include <vector>

namespace unisono::tools {

// An equal share of this thread's CPUs for each rank, in whole cores if there are enough. Empty if the ranks do not
// fit.
std::vector<cpu_set_t> share_cpus(int ranks);

}  // namespace unisono::tools
