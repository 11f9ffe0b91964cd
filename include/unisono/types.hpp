// Element types, operators and buffers for unisono.hpp.
#pragma once

#include <unisono/unisono.h>

#include <bit>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>

namespace unisono {

enum class Op : int {
  sum = UNISONO_SUM,
  product = UNISONO_PRODUCT,
  min = UNISONO_MIN,
  max = UNISONO_MAX,
  average = UNISONO_AVERAGE,
  logical_and = UNISONO_LOGICAL_AND,
  logical_or = UNISONO_LOGICAL_OR,
  logical_xor = UNISONO_LOGICAL_XOR,
  bitwise_and = UNISONO_BITWISE_AND,
  bitwise_or = UNISONO_BITWISE_OR,
  bitwise_xor = UNISONO_BITWISE_XOR,
  minloc = UNISONO_MINLOC,
  maxloc = UNISONO_MAXLOC,
};

// Element types that C++20 lacks, as plain storage.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
struct Float8E4M3 {
  std::uint8_t bits;
};
struct Float8E5M2 {
  std::uint8_t bits;
};
template <class T>
struct Indexed {
  T value;
  std::int32_t index;
};

// Specialize this for a type of your own:
//   template <> struct unisono::TypeOf<__half> : unisono::TypeIs<UNISONO_FLOAT16> {};
template <class T>
struct TypeOf {};

template <unisono_type Type>
using TypeIs = std::integral_constant<unisono_type, Type>;

template <std::integral T>
struct TypeOf<T>
    : TypeIs<unisono_type((std::is_signed_v<T> ? UNISONO_INT8 : UNISONO_UINT8) + 2 * std::countr_zero(sizeof(T)))> {
  static_assert(sizeof(T) <= sizeof(std::int64_t));
};
// clang-format off
template <> struct TypeOf<bool> : TypeIs<UNISONO_BOOL> {};
template <> struct TypeOf<std::byte> : TypeIs<UNISONO_UINT8> {};
template <> struct TypeOf<float> : TypeIs<UNISONO_FLOAT32> {};
template <> struct TypeOf<double> : TypeIs<UNISONO_FLOAT64> {};
template <> struct TypeOf<Float16> : TypeIs<UNISONO_FLOAT16> {};
template <> struct TypeOf<BFloat16> : TypeIs<UNISONO_BFLOAT16> {};
template <> struct TypeOf<Float8E4M3> : TypeIs<UNISONO_FLOAT8_E4M3> {};
template <> struct TypeOf<Float8E5M2> : TypeIs<UNISONO_FLOAT8_E5M2> {};
template <> struct TypeOf<std::complex<float>> : TypeIs<UNISONO_COMPLEX64> {};
template <> struct TypeOf<std::complex<double>> : TypeIs<UNISONO_COMPLEX128> {};
template <> struct TypeOf<Indexed<float>> : TypeIs<UNISONO_FLOAT32_INDEXED> {};
template <> struct TypeOf<Indexed<double>> : TypeIs<UNISONO_FLOAT64_INDEXED> {};
template <> struct TypeOf<Indexed<std::int32_t>> : TypeIs<UNISONO_INT32_INDEXED> {};
template <> struct TypeOf<Indexed<std::int64_t>> : TypeIs<UNISONO_INT64_INDEXED> {};
// clang-format on

template <class T>
concept Element = requires { TypeOf<T>::value; };

template <class R>
concept Buffer =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && Element<std::ranges::range_value_t<R>>;

// A buffer that is written. A temporary container is none, since the result would go with it.
template <class R>
concept Output =
    Buffer<R> && std::ranges::borrowed_range<R> && std::ranges::output_range<R, std::ranges::range_value_t<R>>;

template <class R, class Out>
concept InputFor = Buffer<R> && std::same_as<std::ranges::range_value_t<R>, std::ranges::range_value_t<Out>>;

}  // namespace unisono
