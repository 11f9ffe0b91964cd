#pragma once

#include <bit>

#include "paths/shared_memory/lockstep.h"
#include "reduce/combiner.h"
#include "reduce/reduce.h"

namespace unisono::impl {

// Applies a call's operator, built in or the user's, to the inputs of ranks 0, 1 and so on.
class Reducer {
 public:
  using Sources = std::span<const std::byte* const>;
  using Targets = std::span<std::byte* const>;

  explicit Reducer(Lockstep& lockstep) : lockstep_(lockstep) {}

  // In a scaled sum, whoever reduces also scales, and so needs all ranks' factors. These two go before and after a
  // call's first step.
  void post_factor(const Call& call) const {
    if (call.signature.op == kScaledSumCode) lockstep_.next_aside().factor = call.custom->factor;
  }
  void learn_factors(const Call& call) {
    if (call.signature.op == kScaledSumCode) copy_factors();
  }

  // A target may be one of the sources.
  void reduce(const Call& call, Sources sources, Targets targets, size_t bytes) {
    if (call.custom != nullptr) [[unlikely]]
      return reduce_by_users_operator(call, sources, targets, bytes);
    impl::reduce({.type = call.type,
                  .op = call.op,
                  .sources = sources,
                  .targets = targets,
                  .count = bytes >> std::countr_zero(call.element_size()),
                  .divisor = int(sources.size())});
  }

 private:
  void copy_factors();
  void reduce_by_users_operator(const Call& call, Sources sources, Targets targets, size_t bytes);

  Lockstep& lockstep_;
  Combiner combiner_;
  std::vector<Factor> factors_;
  std::vector<Combiner::Operand> operands_;
  std::vector<std::byte> scaled_;
};

}  // namespace unisono::impl
