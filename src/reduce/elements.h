// The element types, defined once for the CPU and the GPU.
#pragma once

#include <unisono/unisono.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define UNISONO_EVERYWHERE __host__ __device__ __forceinline__
#else
#define UNISONO_EVERYWHERE [[gnu::always_inline]] inline
#endif

namespace unisono::impl {

template <class To, class From>
UNISONO_EVERYWHERE To reinterpret_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;
inline constexpr uint32_t kFloatInfinity = 0x7f800000;

// A float narrower than 32 bits. It has no arithmetic of its own: it is widened to float32, and rounded once.
template <class Storage, int MantissaBits, bool HasInfinity = true>
struct NarrowFloat {
  using Bits = Storage;
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kDroppedBits = 23 - MantissaBits;
  static constexpr uint32_t kBias = (1U << (kWidth - MantissaBits - 2)) - 1;
  static constexpr uint32_t kNan = (1U << (kWidth - 1)) - 1;  // Also the mask of the magnitude.
  static constexpr uint32_t kOverflow = HasInfinity ? kNan >> MantissaBits << MantissaBits : kNan;

  // Bits of float32 values:
  static constexpr uint32_t kRescale = (254 - kBias) << 23;  // 2^(127 - bias)
  static constexpr uint32_t kSmallestNormal = (128 - kBias) << 23;
  // A power of two whose last bit is worth the smallest subnormal: adding to it rounds at the right place.
  static constexpr uint32_t kSubnormalRounder = (128 - kBias + kDroppedBits) << 23;
  // Moves the exponent to our bias and adds just under half a step; adding the last kept bit makes ties go to even.
  static constexpr uint32_t kNormalRounder = (1U << (kDroppedBits - 1)) - 1 - ((127 - kBias) << 23);

  Bits bits;
};

using Float16 = NarrowFloat<uint16_t, 10>;
using BFloat16 = NarrowFloat<uint16_t, 7>;
using Float8E4M3 = NarrowFloat<uint8_t, 3, false>;
using Float8E5M2 = NarrowFloat<uint8_t, 2>;

template <class Real>
struct Complex {
  Real real;
  Real imaginary;
};

template <class Value>
struct Indexed {
  Value value;
  int32_t index;
};

template <class T>
inline constexpr bool kIsNarrow = requires { T::kDroppedBits; };

// The type in which elements are combined and partial results travel.
template <class T>
using Wide = std::conditional_t<kIsNarrow<T>, float, T>;

template <class T>
UNISONO_EVERYWHERE Wide<T> widen(T element) {
  if constexpr (!kIsNarrow<T>) {
    return element;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return reinterpret_bits<float>(uint32_t{element.bits} << 16);
  } else {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, Float16>) return __half2float(__ushort_as_half(element.bits));
#endif
    const uint32_t magnitude = element.bits & T::kNan;
    auto bits = reinterpret_bits<uint32_t>(reinterpret_bits<float>(magnitude << T::kDroppedBits) *
                                           reinterpret_bits<float>(T::kRescale));
    if (magnitude >= T::kOverflow) bits |= kFloatInfinity;
    return reinterpret_bits<float>(bits | uint32_t{element.bits} >> (T::kWidth - 1) << 31);
  }
}

// To nearest, ties to even.
template <class T>
UNISONO_EVERYWHERE T narrow(Wide<T> value) {
  if constexpr (!kIsNarrow<T>) {
    return value;
  } else {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, Float16>) return {__half_as_ushort(__float2half_rn(value))};
    if constexpr (std::is_same_v<T, BFloat16>) return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#endif
    const auto bits = reinterpret_bits<uint32_t>(value);
    const uint32_t magnitude = bits & kFloatMagnitude;
    uint32_t rounded = (magnitude + T::kNormalRounder + (magnitude >> T::kDroppedBits & 1)) >> T::kDroppedBits;
    if (magnitude < T::kSmallestNormal) {
      const float sum = reinterpret_bits<float>(magnitude) + reinterpret_bits<float>(T::kSubnormalRounder);
      rounded = reinterpret_bits<uint32_t>(sum) - T::kSubnormalRounder;
    }
    if (rounded > T::kOverflow) rounded = T::kOverflow;
    if (magnitude > kFloatInfinity) rounded = T::kNan;
    return {typename T::Bits(rounded | bits >> 31 << (T::kWidth - 1))};
  }
}

// Every type that has kernels: X(constant, C++ type). Bool borrows uint8's.
#define UNISONO_FOR_EACH_ELEMENT(X)           \
  X(UNISONO_INT8, int8_t)                     \
  X(UNISONO_UINT8, uint8_t)                   \
  X(UNISONO_INT16, int16_t)                   \
  X(UNISONO_UINT16, uint16_t)                 \
  X(UNISONO_INT32, int32_t)                   \
  X(UNISONO_UINT32, uint32_t)                 \
  X(UNISONO_INT64, int64_t)                   \
  X(UNISONO_UINT64, uint64_t)                 \
  X(UNISONO_FLOAT16, Float16)                 \
  X(UNISONO_BFLOAT16, BFloat16)               \
  X(UNISONO_FLOAT32, float)                   \
  X(UNISONO_FLOAT64, double)                  \
  X(UNISONO_FLOAT8_E4M3, Float8E4M3)          \
  X(UNISONO_FLOAT8_E5M2, Float8E5M2)          \
  X(UNISONO_COMPLEX64, Complex<float>)        \
  X(UNISONO_COMPLEX128, Complex<double>)      \
  X(UNISONO_FLOAT32_INDEXED, Indexed<float>)  \
  X(UNISONO_FLOAT64_INDEXED, Indexed<double>) \
  X(UNISONO_INT32_INDEXED, Indexed<int32_t>)  \
  X(UNISONO_INT64_INDEXED, Indexed<int64_t>)

}  // namespace unisono::impl
