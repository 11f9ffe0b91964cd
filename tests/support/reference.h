// A scalar model of the types, the operators and the reduction order. It shares no code with the library.
#pragma once

#include <unisono/unisono.h>

#include <random>
#include <span>
#include <vector>

namespace unisono::testing {

using Bytes = std::vector<std::byte>;
using Random = std::mt19937_64;

std::vector<unisono_type> all_types();
std::vector<unisono_op> ops_of(unisono_type type);

// Floats include subnormals, infinities, NaN, both zeros, and values close enough for the order of a sum to matter.
Bytes random_elements(unisono_type type, size_t count, Random& random);

Bytes reference_reduce(unisono_type type, unisono_op op, std::span<const Bytes> inputs);

// The index of the first element whose bits differ, or the count. All NaNs are alike, and padding is ignored.
size_t first_difference(unisono_type type, std::span<const std::byte> left, std::span<const std::byte> right);

template <class Choices>
auto pick(const Choices& choices, Random& random) {
  return std::data(choices)[random() % std::size(choices)];
}

}  // namespace unisono::testing
