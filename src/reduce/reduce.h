#pragma once

#include "reduce/simd_kernels.h"

namespace unisono::impl {

struct Reduction {
  unisono_type type;
  unisono_op op;
  // Neighbouring subtrees of the reduction order, lowest ranks first: single ranks, or partial results.
  std::span<const std::byte* const> sources;
  // Each gets the result. A target may be one of the sources, but must not partly overlap one.
  std::span<std::byte* const> targets;
  size_t count;
  int divisor = 1;  // An average's rank count, in the step that completes the sum.
  Partials partials{};
};

// The result does not depend on the instruction set, nor on the calling thread's rounding or flush-to-zero mode.
void reduce(const Reduction& reduction);

// As reduce(), for at most kMostKernelSources, with a kernel that has been found before.
void reduce_with(Kernel kernel, const KernelJob& job);

// Turns float64 into float32, in place. Rounded `to_odd`, a value keeps all that a later rounding to fewer bits needs,
// and so is as if rounded once.
void shorten_doubles(std::byte* data, size_t count, bool to_odd);

}  // namespace unisono::impl
