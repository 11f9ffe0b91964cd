#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "reduce/simd_kernels.h"

namespace unisono::testing {

template <class Body>
void on_every_instruction_set(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    impl::choose_kernels();
    SCOPED_TRACE(hwy::TargetName(target));
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
  impl::choose_kernels();
}

}  // namespace unisono::testing
