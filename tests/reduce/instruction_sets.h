#pragma once

#include <gtest/gtest.h>

#include "cpu/dispatch.h"
#include "reduce/simd_kernels.h"

namespace unisono::testing {

// From the best down, by taking away the lowest bit. With none left, the portable kernels remain.
template <class Body>
void on_every_instruction_set(const Body& body) {
  std::string last;
  for (int64_t targets = impl::supported_targets();; targets &= targets - 1) {
    impl::chosen_target().Update(targets);
    impl::choose_kernels();
    if (std::exchange(last, impl::instruction_set()) != impl::instruction_set()) {
      SCOPED_TRACE(last);
      body();
    }
    if (targets == 0) break;
  }
  impl::chosen_target().DeInit();
  impl::choose_kernels();
}

}  // namespace unisono::testing
