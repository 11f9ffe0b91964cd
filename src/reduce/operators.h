// The operators and the reduction order, defined once for the CPU and the GPU.
#pragma once

#include <cmath>

#include "base/types.h"
#include "reduce/elements.h"

namespace unisono::impl {

template <class T>
UNISONO_EVERYWHERE T add(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(left) + uint64_t(right));
  } else {
    return left + right;
  }
}

template <class Real>
UNISONO_EVERYWHERE Complex<Real> add(Complex<Real> left, Complex<Real> right) {
  return {left.real + right.real, left.imaginary + right.imaginary};
}

template <class T>
UNISONO_EVERYWHERE T multiply(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(left) * uint64_t(right));
  } else {
    return left * right;
  }
}

template <class Real>
UNISONO_EVERYWHERE Complex<Real> multiply(Complex<Real> left, Complex<Real> right) {
  return {left.real * right.real - left.imaginary * right.imaginary,
          left.real * right.imaginary + left.imaginary * right.real};
}

// Whether `first` beats `second` as a minimum or maximum. NaN beats every number, and -0 is below +0.
template <bool Maximum, class T>
UNISONO_EVERYWHERE bool beats(T first, T second) {
  if constexpr (std::is_floating_point_v<T>) {
    using Signed = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;
    if (std::isnan(first)) return !std::isnan(second);
    if (first == second) return beats<Maximum>(reinterpret_bits<Signed>(first), reinterpret_bits<Signed>(second));
  }
  return Maximum ? first > second : first < second;
}

// `left` stands for lower ranks than `right`.
template <unisono_op Op, class T>
UNISONO_EVERYWHERE T combine(T left, T right) {
  if constexpr (Op == UNISONO_SUM || Op == UNISONO_AVERAGE) {
    return add(left, right);
  } else if constexpr (Op == UNISONO_PRODUCT) {
    return multiply(left, right);
  } else if constexpr (Op == UNISONO_MIN || Op == UNISONO_MAX) {
    return beats<Op == UNISONO_MAX>(right, left) ? right : left;
  } else if constexpr (Op == UNISONO_MINLOC || Op == UNISONO_MAXLOC) {
    if (beats<Op == UNISONO_MAXLOC>(left.value, right.value)) return left;
    return beats<Op == UNISONO_MAXLOC>(right.value, left.value) || right.index < left.index ? right : left;
  } else if constexpr (Op == UNISONO_LOGICAL_AND) {
    return T(left != 0 && right != 0);
  } else if constexpr (Op == UNISONO_LOGICAL_OR) {
    return T(left != 0 || right != 0);
  } else if constexpr (Op == UNISONO_LOGICAL_XOR) {
    return T((left != 0) != (right != 0));
  } else if constexpr (Op == UNISONO_BITWISE_AND) {
    return T(left & right);
  } else if constexpr (Op == UNISONO_BITWISE_OR) {
    return T(left | right);
  } else {
    static_assert(Op == UNISONO_BITWISE_XOR);
    return T(left ^ right);
  }
}

// The last step of an average, before the one rounding. Integers round toward zero.
template <class T>
UNISONO_EVERYWHERE T divide(T sum, int ranks) {
  if constexpr (std::is_floating_point_v<T>) {
    return sum / T(ranks);
  } else {
    using Promoted = std::conditional_t<(sizeof(T) < sizeof(int)), int, T>;
    return T(Promoted(sum) / Promoted(ranks));
  }
}

// The reduction order: split after the largest power of two below the length, and combine left with right.
// Reduces value(first) .. value(min(first + Width, end) - 1), where Width is a power of two.
template <unisono_op Op, int Width, class Values>
UNISONO_EVERYWHERE auto reduce_in_order(const Values& value, int first, int end) {
  if constexpr (Width == 1) {
    return value(first);
  } else {
    const auto left = reduce_in_order<Op, Width / 2>(value, first, end);
    if (first + Width / 2 >= end) return left;
    return combine<Op>(left, reduce_in_order<Op, Width / 2>(value, first + Width / 2, end));
  }
}

// Names a kernel. Pairs of type and operator with the same effect on the bits share one.
struct KernelKey {
  unisono_type type;
  unisono_op op;
  size_t parts = 1;  // Kernel elements per element of the call.
};

constexpr KernelKey kernel_key(unisono_type type, unisono_op op) {
  if (type == UNISONO_BOOL) {
    if (op == UNISONO_LOGICAL_XOR || op == UNISONO_BITWISE_XOR) return {UNISONO_UINT8, UNISONO_LOGICAL_XOR};
    const bool any = op == UNISONO_SUM || op == UNISONO_MAX || op == UNISONO_LOGICAL_OR || op == UNISONO_BITWISE_OR;
    return {UNISONO_UINT8, any ? UNISONO_LOGICAL_OR : UNISONO_LOGICAL_AND};
  }
  if (type == UNISONO_COMPLEX64 && op != UNISONO_PRODUCT) return {UNISONO_FLOAT32, op, 2};
  if (type == UNISONO_COMPLEX128 && op != UNISONO_PRODUCT) return {UNISONO_FLOAT64, op, 2};
  const bool is_signed =
      type == UNISONO_INT8 || type == UNISONO_INT16 || type == UNISONO_INT32 || type == UNISONO_INT64;
  const bool sign_matters = op == UNISONO_MIN || op == UNISONO_MAX || op == UNISONO_AVERAGE;
  return {is_signed && !sign_matters ? unisono_type(type + 1) : type, op};  // Each is followed by its unsigned twin.
}

constexpr bool has_kernel(unisono_type type, unisono_op op) {
  return has_op(type, op) && kernel_key(type, op).type == type;
}

}  // namespace unisono::impl
