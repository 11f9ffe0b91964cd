// Inputs whose results are known exactly: whole numbers from 0 to 8, which every type holds.
#pragma once

#include <unisono/unisono.h>

#include <cstddef>
#include <functional>
#include <span>

namespace unisono::tools {

// The types from UNISONO_INT8 and the operators from UNISONO_SUM that can be checked this way.
inline constexpr int kBenchTypes = UNISONO_FLOAT8_E5M2 + 1;
inline constexpr int kBenchOps = UNISONO_AVERAGE + 1;

int plain_value(int rank, size_t index);
int reduction_input(unisono_op op, int rank, int ranks, size_t index);
// As reduction_input, and the result of every prefix of the ranks is whole too.
int scan_input(unisono_op op, int rank, int ranks, size_t index);
// Over ranks 0 to ranks - 1.
int reduction_result(unisono_op op, int ranks, const std::function<int(int rank)>& input_of);

// Element i becomes value(i), for one of the functions above.
void fill(std::span<std::byte> buffer, unisono_type type, const std::function<int(size_t)>& value);

}  // namespace unisono::tools
