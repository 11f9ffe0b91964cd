// The CPU kernels, compiled for each instruction set and chosen at run time. Callers use reduce.h.
#pragma once

#include <cstddef>
#include <span>

#include "reduce/operators.h"

namespace unisono::impl {

inline constexpr int kMostKernelSources = 8;

// Which ends of a reduction hold partial results, in the wide type, instead of elements.
struct Partials {
  bool sources = false;
  bool targets = false;
};

struct KernelJob {
  std::span<const std::byte* const> sources;
  std::span<std::byte* const> targets;
  size_t count;
  int divisor;  // For an average; 1 while the sum is not complete.
};

using Kernel = void (*)(const KernelJob& job);

Kernel find_kernel(const KernelKey& key, Partials partials);

// A copy that bypasses the cache.
void copy_streaming(std::byte* to, const std::byte* from, size_t bytes);

// "AVX2", for example.
const char* instruction_set();

}  // namespace unisono::impl
