#include "bench/values.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace unisono::tools {
namespace {

// Values repeat after this many elements. It is prime, so data from a wrong offset does not fit.
constexpr size_t kPeriod = 4099;

uint32_t scramble(int rank, size_t index) {
  const uint64_t mixed = (index % kPeriod + 1 + rank * kPeriod) * 0x9e3779b97f4a7c15;
  return uint32_t((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 33);
}

uint64_t float_bits(unsigned number, int mantissa_bits, int exponent_bits) {
  if (number == 0) return 0;
  const int exponent = int(std::bit_width(number)) - 1;
  const uint64_t biased = exponent + (1 << (exponent_bits - 1)) - 1;
  return (biased << mantissa_bits) + (uint64_t{number - (1U << exponent)} << mantissa_bits >> exponent);
}

uint64_t encode(unisono_type type, unsigned number) {
  switch (type) {
    case UNISONO_FLOAT16: return float_bits(number, 10, 5);
    case UNISONO_BFLOAT16: return float_bits(number, 7, 8);
    case UNISONO_FLOAT32: return float_bits(number, 23, 8);
    case UNISONO_FLOAT64: return float_bits(number, 52, 11);
    case UNISONO_FLOAT8_E4M3: return float_bits(number, 3, 4);
    case UNISONO_FLOAT8_E5M2: return float_bits(number, 2, 5);
    default: return number;
  }
}

}  // namespace

int plain_value(int rank, size_t index) { return int(scramble(rank, index) % 9); }

// At each element three ranks, which vary, hold 1 or 2, and the others hold what leaves the result small.
int reduction_input(unisono_op op, int rank, int ranks, size_t index) {
  const int turn = int((scramble(0, index) + rank) % ranks);
  if (op == UNISONO_MIN || op == UNISONO_MAX) return plain_value(rank, index);
  if (op == UNISONO_AVERAGE) return 1 + (ranks > 1 && turn < 2 ? 2 * turn - 1 : 0);
  if (turn < 3) return 1 + plain_value(rank, index) % 2;
  return op == UNISONO_PRODUCT ? 1 : 0;
}

int scan_input(unisono_op op, int rank, int ranks, size_t index) {
  if (op != UNISONO_AVERAGE) return reduction_input(op, rank, ranks, index);
  return rank < 2 ? reduction_input(op, rank, 2, index) : 1;
}

int reduction_result(unisono_op op, int ranks, const std::function<int(int rank)>& input_of) {
  int result = input_of(0);
  for (int rank = 1; rank < ranks; ++rank) {
    const int input = input_of(rank);
    switch (op) {
      case UNISONO_PRODUCT: result *= input; break;
      case UNISONO_MIN: result = std::min(result, input); break;
      case UNISONO_MAX: result = std::max(result, input); break;
      default: result += input;
    }
  }
  return op == UNISONO_AVERAGE ? result / ranks : result;
}

void fill(std::span<std::byte> buffer, unisono_type type, const std::function<int(size_t)>& value) {
  static_assert(std::endian::native == std::endian::little);
  const size_t size = unisono_type_size(type);
  const size_t period = kPeriod * size;
  for (size_t offset = 0; offset < std::min(period, buffer.size()); offset += size) {
    const uint64_t bits = encode(type, value(offset / size));
    std::memcpy(&buffer[offset], &bits, size);
  }
  for (size_t offset = period; offset < buffer.size(); offset += period) {
    std::memcpy(&buffer[offset], buffer.data(), std::min(period, buffer.size() - offset));
  }
}

}  // namespace unisono::tools
