#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "control/roster.h"
#include "paths/cuda/kernel_arguments.h"

namespace unisono::impl {

// Host memory through which the streams of different processes wait for each other. Kernels that spin would lose a time
// slice at every step, since processes take turns on a GPU.
//
// In each round, every process but the leader's writes the round's phase to its `ready` flag and waits for that phase
// in `done`. The leader waits for all `ready` flags, runs the kernel, and writes `done`. Nobody can be two rounds
// ahead, so two phases suffice.
struct alignas(4096) FlagPage {
  // Streams write only `phase`, and wait on both halves at once. So `released` ends every wait, now and later.
  struct alignas(kCacheLine) Flag {
    std::atomic<uint32_t> phase;
    std::atomic<uint32_t> released;
  };

  alignas(kCacheLine) std::atomic<uint32_t> cancelled;  // Kernels that start after this is set touch nothing.
  Flag done;
  std::array<Flag, kMostGpuRanks> ready;
};

// The lowest rank of each process, ascending. It enqueues for all ranks of its process.
std::vector<int> find_delegates(const Roster& roster);

// After a failure: cancels the kernels that have not begun, and lets all streams go on. Needs no CUDA call.
void release_streams(FlagPage& page, const Roster& roster);

}  // namespace unisono::impl
