#include "reduce/simd_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/caches.h"
#include "cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/simd_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "reduce/simd_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unisono::impl::HWY_NAMESPACE {
namespace {

// More sources are reduced in two halves by a loop, since unrolled code for all would double the build time.
constexpr int kUnrolled = kMostKernelSources / 2;

// reduce_in_order, on vectors. It cannot be shared: each instruction set needs functions of its own.
template <unisono_op Op, int Width, Half Part, class In>
HWY_INLINE Vector<In> reduce_lanes(const In* const* sources, int count, size_t index) {
  if constexpr (Width == 1 && Part == Half::both) {
    return load_wide(sources[0] + index);
  } else if constexpr (Width == 1) {
    return load_half<Part>(sources[0] + index);
  } else {
    const auto left = reduce_lanes<Op, Width / 2, Part>(sources, count, index);
    if (count <= Width / 2) return left;
    return combine_lanes<Op>(left, reduce_lanes<Op, Width / 2, Part>(sources + Width / 2, count - Width / 2, index));
  }
}

template <unisono_op Op, int Width, Half Part, class In>
HWY_INLINE Vector<In> result_at(const In* const* sources, int count, size_t index, int divisor) {
  auto value = hn::Zero(Tag<In>());
#pragma GCC unroll 1
  for (int first = 0; first < count; first += kUnrolled) {
    const auto half = reduce_lanes<Op, std::min(Width, kUnrolled), Part>(sources + first, count - first, index);
    value = first == 0 ? half : combine_lanes<Op>(value, half);
  }
  if constexpr (Op == UNISONO_AVERAGE) value = hn::Div(value, hn::Set(Tag<In>(), Wide<In>(divisor)));
  return value;
}

// Returns how many elements it did. Below the greatest width, it has just that many sources and at most two targets:
// the loop is then so short that one over the targets would show.
template <unisono_op Op, int Width, class In, class Out>
HWY_INLINE size_t reduce_vectors(const KernelJob& job, int source_count) {
  // Local copies, because the compiler must assume that a store may change `job`.
  std::array<const In*, Width> sources{};
  for (int i = 0; i < source_count; ++i) sources[i] = reinterpret_cast<const In*>(job.sources[i]);
  const auto targets = job.targets;
  auto* const first_target = reinterpret_cast<Out*>(targets.front());
  auto* const last_target = reinterpret_cast<Out*>(targets.back());
  const auto for_each_target = [=](size_t index, const auto& use) HWY_ATTR {
    if constexpr (Width < kMostKernelSources) {
      use(first_target + index);
      use(last_target + index);
    } else {
      for (std::byte* target : targets) use(reinterpret_cast<Out*>(target) + index);
    }
  };
  const int divisor = job.divisor;
  constexpr bool kInPairs = std::is_same_v<In, BFloat16> && std::is_same_v<Out, BFloat16>;
  const size_t lanes = hn::Lanes(Tag<In>()) * (kInPairs ? 2 : 1);
  const size_t end = round_down(job.count, lanes);
  // The lines on their way from many sources must fit into the nearest cache.
  constexpr size_t kAhead = kPrefetchBytes / (Width == 2 ? 1 : 4) / sizeof(In);
  const size_t end_of_prefetching = end > kAhead && cache_habits().prefetches_reductions ? end - kAhead : 0;
  if (end_of_prefetching != 0) {
    for (std::byte* target : targets) prefetch_to_write(target, kAhead * sizeof(Out));
  }
  for (size_t index = 0; index < end; index += lanes) {
    if (index < end_of_prefetching && index * sizeof(In) % kCacheLine == 0) {
      for_each_target(index + kAhead, [](Out* target) HWY_ATTR { prefetch_to_write(target); });
      for (int i = 0; i < source_count; ++i) prefetch_to_read(sources[i] + index + kAhead);
    }
    if constexpr (kInPairs) {
      const auto pairs = round_halves(result_at<Op, Width, Half::low>(sources.data(), source_count, index, divisor),
                                      result_at<Op, Width, Half::high>(sources.data(), source_count, index, divisor));
      for_each_target(index, [&](Out* target) HWY_ATTR { store_pairs(pairs, target); });
    } else {
      const auto value = result_at<Op, Width, Half::both>(sources.data(), source_count, index, divisor);
      for_each_target(index, [&](Out* target) HWY_ATTR { store_narrow(value, target); });
    }
  }
  return end;
}

// Only sums of floats into partial results, which is what a rank's parts mostly need, are worth more code.
template <unisono_op Op, class In, class Out>
HWY_INLINE size_t reduce_by_width(const KernelJob& job, int source_count) {
  const int exact_width = job.targets.size() <= 2 ? source_count : 0;
  if (exact_width == 2) return reduce_vectors<Op, 2, In, Out>(job, 2);
  if constexpr (Op == UNISONO_SUM && std::is_floating_point_v<Out>) {
    if (exact_width == 4) return reduce_vectors<Op, 4, In, Out>(job, 4);
    if (exact_width == 8) return reduce_vectors<Op, 8, In, Out>(job, 8);
  }
  return reduce_vectors<Op, kMostKernelSources, In, Out>(job, source_count);
}

template <class In>
struct ElementOfSource {
  const std::byte* const* sources;
  size_t index;
  Wide<In> operator()(int source) const { return widen(reinterpret_cast<const In*>(sources[source])[index]); }
};

template <unisono_op Op, class In, class Out>
void reduce_kernel(const KernelJob& job) {
  constexpr bool kHasVectors =
      HWY_TARGET != HWY_SCALAR && std::is_arithmetic_v<Wide<In>> && !(Op == UNISONO_AVERAGE && std::is_integral_v<In>);
  const int source_count = int(job.sources.size());
  size_t index = 0;
  if constexpr (kHasVectors) {
    if (job.count >= hn::Lanes(Tag<In>())) index = reduce_by_width<Op, In, Out>(job, source_count);
  }
  for (; index < job.count; ++index) {
    Wide<In> value{};
#pragma GCC unroll 1
    for (int first = 0; first < source_count; first += kUnrolled) {
      const auto half = reduce_in_order<Op, kUnrolled>(ElementOfSource<In>{job.sources.data() + first, index}, 0,
                                                       source_count - first);
      value = first == 0 ? half : combine<Op>(value, half);
    }
    if constexpr (Op == UNISONO_AVERAGE) value = divide(value, job.divisor);
    const Out result = narrow<Out>(value);
    for (std::byte* target : job.targets) reinterpret_cast<Out*>(target)[index] = result;
  }
}

template <unisono_type Type, class T, unisono_op Op>
constexpr KernelVariants kernel_variants() {
  if constexpr (has_kernel(Type, Op)) {
    return {reduce_kernel<Op, T, T>, reduce_kernel<Op, T, Wide<T>>, reduce_kernel<Op, Wide<T>, T>,
            reduce_kernel<Op, Wide<T>, Wide<T>>};
  } else {
    return {};
  }
}

template <int... Op>
constexpr auto kernel_table(std::integer_sequence<int, Op...> /*operators*/) {
  KernelTable table{};
#define UNISONO_ROW(type, T) table[type] = {kernel_variants<type, T, unisono_op(Op)>()...};
  UNISONO_FOR_EACH_ELEMENT(UNISONO_ROW)
#undef UNISONO_ROW
  return table;
}

const KernelTable* target_kernels() {
  static constexpr KernelTable kTable = kernel_table(std::make_integer_sequence<int, kOpNames.size()>());
  return &kTable;
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace unisono::impl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unisono::impl {

void choose_kernels() { chosen_kernels = UNISONO_DISPATCH(target_kernels)(); }

const char* instruction_set() { return UNISONO_DISPATCH(target_name)(); }

}  // namespace unisono::impl
#endif
