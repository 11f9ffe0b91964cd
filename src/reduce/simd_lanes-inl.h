// Vector forms of elements.h and operators.h. Highway includes this once per instruction set, hence the toggle.
#if defined(UNISONO_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNISONO_SIMD_LANES_INL_H
#undef UNISONO_SIMD_LANES_INL_H
#else
#define UNISONO_SIMD_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "reduce/operators.h"

HWY_BEFORE_NAMESPACE();
namespace unisono::impl::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<Wide<T>>;
template <class T>
using Vector = hn::Vec<Tag<T>>;

// Highway converts float16 exactly only where the processor does it, and truncates to bfloat16.
template <class T>
inline constexpr bool kConvertsNatively =
    std::is_same_v<T, Float16> &&
    ((HWY_ARCH_X86 != 0 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 != 0 && HWY_TARGET < HWY_EMU128));

template <class T>
HWY_INLINE Vector<T> load_wide(const T* from) {
  const Tag<T> wide;
  if constexpr (!kIsNarrow<T>) {
    return hn::LoadU(wide, from);
  } else if constexpr (kConvertsNatively<T>) {
    const hn::Rebind<hwy::float16_t, Tag<T>> half;
    return hn::PromoteTo(wide, hn::LoadU(half, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const hn::RebindToUnsigned<Tag<T>> words;
    const auto bits = hn::PromoteTo(words, hn::LoadU(hn::Rebind<typename T::Bits, Tag<T>>(), &from->bits));
    if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(wide, hn::ShiftLeft<16>(bits));
    } else {
      const auto magnitude = hn::And(bits, hn::Set(words, T::kNan));
      const auto scaled = hn::Mul(hn::BitCast(wide, hn::ShiftLeft<T::kDroppedBits>(magnitude)),
                                  hn::BitCast(wide, hn::Set(words, T::kRescale)));
      const auto finite = hn::Lt(magnitude, hn::Set(words, T::kOverflow));
      const auto sign = hn::ShiftLeft<31>(hn::ShiftRight<T::kWidth - 1>(bits));
      return hn::Or(scaled,
                    hn::BitCast(wide, hn::Or(sign, hn::IfThenZeroElse(finite, hn::Set(words, kFloatInfinity)))));
    }
  }
}

// The bits of the nearest T, one in each 32-bit lane.
template <class T>
HWY_INLINE auto round_to_bits(Vector<T> value) {
  const hn::RebindToUnsigned<Tag<T>> words;
  const auto bits = hn::BitCast(words, value);
  const auto last_kept = hn::And(hn::ShiftRight<T::kDroppedBits>(bits), hn::Set(words, 1));
  const auto rounder = hn::Add(last_kept, hn::Set(words, T::kNormalRounder));
  const auto is_nan = hn::RebindMask(words, hn::IsNaN(value));
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::IfThenElse(is_nan, hn::Set(words, T::kNan), hn::ShiftRight<16>(hn::Add(bits, rounder)));
  } else {
    const auto magnitude = hn::And(bits, hn::Set(words, kFloatMagnitude));
    const auto subnormal_rounder = hn::Set(words, T::kSubnormalRounder);
    const auto sum = hn::Add(hn::Abs(value), hn::BitCast(Tag<T>(), subnormal_rounder));
    const auto rounded = hn::IfThenElse(hn::Lt(magnitude, hn::Set(words, T::kSmallestNormal)),
                                        hn::Sub(hn::BitCast(words, sum), subnormal_rounder),
                                        hn::ShiftRight<T::kDroppedBits>(hn::Add(magnitude, rounder)));
    const auto bounded =
        hn::IfThenElse(is_nan, hn::Set(words, T::kNan), hn::Min(rounded, hn::Set(words, T::kOverflow)));
    return hn::Or(bounded, hn::ShiftLeft<T::kWidth - 1>(hn::ShiftRight<31>(bits)));
  }
}

template <class T>
HWY_INLINE void store_narrow(Vector<T> value, T* to) {
  if constexpr (!kIsNarrow<T>) {
    hn::StoreU(value, Tag<T>(), to);
  } else if constexpr (kConvertsNatively<T>) {
    const hn::Rebind<hwy::float16_t, Tag<T>> half;
    hn::StoreU(hn::DemoteTo(half, value), half, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::Rebind<typename T::Bits, Tag<T>> stored;
    const auto bits = hn::BitCast(hn::RebindToSigned<Tag<T>>(), round_to_bits<T>(value));
    hn::StoreU(hn::DemoteTo(stored, bits), stored, &to->bits);
  }
}

// A bfloat16 is the top of a float32. So the two in each 32-bit lane are widened where they are, without a shuffle.
enum class Half { both, low, high };

template <Half Part, class T>
HWY_INLINE Vector<T> load_half(const T* from) {
  const hn::RebindToUnsigned<Tag<T>> words;
  const auto pairs = hn::BitCast(words, hn::LoadU(hn::Repartition<uint16_t, Tag<T>>(), &from->bits));
  return hn::BitCast(Tag<T>(),
                     Part == Half::low ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(words, 0xffff0000)));
}

template <class V>
HWY_INLINE auto round_halves(V low, V high) {
  return hn::Or(round_to_bits<BFloat16>(low), hn::ShiftLeft<16>(round_to_bits<BFloat16>(high)));
}

template <class V, class T>
HWY_INLINE void store_pairs(V pairs, T* to) {
  const hn::Repartition<uint16_t, Tag<T>> halves;
  hn::StoreU(hn::BitCast(halves, pairs), halves, &to->bits);
}

template <class V>
HWY_INLINE V multiply_lanes(V left, V right) {
  const hn::DFromV<V> lanes;
  if constexpr (sizeof(hn::TFromV<V>) == 1) {
    // There is no 8-bit multiply: take the low and the high byte of 16-bit lanes in turn.
    const hn::Repartition<uint16_t, hn::DFromV<V>> pairs;
    const auto a = hn::BitCast(pairs, left);
    const auto b = hn::BitCast(pairs, right);
    const auto high = hn::ShiftLeft<8>(hn::Mul(hn::ShiftRight<8>(a), hn::ShiftRight<8>(b)));
    return hn::BitCast(lanes, hn::Or(high, hn::And(hn::Mul(a, b), hn::Set(pairs, 0xff))));
  } else {
    return hn::Mul(left, right);
  }
}

template <bool Maximum, class V>
HWY_INLINE V extreme_lanes(V left, V right) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    // Min and Max differ between processors on NaN and on zeros. Equal lanes can differ only in the sign of a zero.
    const auto left_wins = hn::Or(hn::IsNaN(left), Maximum ? hn::Gt(left, right) : hn::Lt(left, right));
    const V tie = Maximum ? hn::And(left, right) : hn::Or(left, right);
    return hn::IfThenElse(hn::Eq(left, right), tie, hn::IfThenElse(left_wins, left, right));
  } else {
    return Maximum ? hn::Max(left, right) : hn::Min(left, right);
  }
}

template <unisono_op Op, class V>
HWY_INLINE V combine_lanes(V left, V right) {
  if constexpr (Op == UNISONO_SUM || Op == UNISONO_AVERAGE) {
    return hn::Add(left, right);
  } else if constexpr (Op == UNISONO_PRODUCT) {
    return multiply_lanes(left, right);
  } else if constexpr (Op == UNISONO_MIN || Op == UNISONO_MAX) {
    return extreme_lanes<Op == UNISONO_MAX>(left, right);
  } else if constexpr (Op == UNISONO_BITWISE_AND) {
    return hn::And(left, right);
  } else if constexpr (Op == UNISONO_BITWISE_OR) {
    return hn::Or(left, right);
  } else if constexpr (Op == UNISONO_BITWISE_XOR) {
    return hn::Xor(left, right);
  } else {
    // The lanes are unsigned, so the minimum with 1 is their truth value.
    constexpr auto kBitwise = unisono_op(Op - UNISONO_LOGICAL_AND + UNISONO_BITWISE_AND);
    const V one = hn::Set(hn::DFromV<V>(), 1);
    return combine_lanes<kBitwise>(hn::Min(left, one), hn::Min(right, one));
  }
}

}  // namespace unisono::impl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
