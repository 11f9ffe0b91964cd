// The CPU kernels, compiled for each instruction set and chosen at run time. Callers use reduce.h.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <span>

#include "reduce/operators.h"

namespace unisono::impl {

inline constexpr int kMostKernelSources = 16;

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

// Indexed by Partials, as sources * 2 + targets.
using KernelVariants = std::array<Kernel, 4>;
using KernelTable = std::array<std::array<KernelVariants, kOpNames.size()>, kTypes.size()>;

// A dispatch would take a tenth of a short call's time, so its choice is kept.
inline std::atomic<const KernelTable*> chosen_kernels = nullptr;
void choose_kernels();

inline Kernel find_kernel(const KernelKey& key, Partials partials) {
  if (chosen_kernels == nullptr) choose_kernels();
  return (*chosen_kernels)[key.type][key.op][2 * size_t(partials.sources) + size_t(partials.targets)];
}

// "AVX2", for example.
const char* instruction_set();

}  // namespace unisono::impl
