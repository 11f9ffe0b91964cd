// Chooses among the versions of a function that Highway has compiled, one for each instruction set.
//
// Highway's own dispatch needs its shared library, which spends 5 ms on timing a clock whenever it is loaded.
#pragma once

#include <hwy/targets.h>

#include <array>

namespace unisono::impl {

// Highway's bits for the instruction sets that this processor has.
int64_t supported_targets();

// Begins with all of those. Tests narrow it.
hwy::ChosenTarget& chosen_target();

}  // namespace unisono::impl

// For the HWY_ONCE part of a file. The order is that of ChosenTarget's index, in which 0 stands for no choice.
#define UNISONO_DISPATCH(function)                                                             \
  [] {                                                                                         \
    static constexpr auto kVersions = std::to_array<decltype(&HWY_STATIC_DISPATCH(function))>( \
        {nullptr, HWY_CHOOSE_TARGET_LIST(function), HWY_CHOOSE_FALLBACK(function)});           \
    return kVersions[chosen_target().GetIndex()];                                              \
  }()
