// Any number of strided copies in one launch. They are cut into tiles, which the blocks take in turn.
#pragma once

#include "base/strided_copy.h"
#include "cuda/kernels/entry.cuh"
#include "reduce/elements.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, misc-anonymous-namespace-in-header): as in entry.cuh.
namespace unisono::impl {
namespace {

__shared__ StridedCopy present_copy;

template <class T, int Count>
struct alignas(Count * sizeof(T)) Several {
  T lane[Count];
};

__device__ inline void find_unit(uint64_t index, uint64_t& from, uint64_t& to) {
  from = present_copy.from;
  to = present_copy.to;
#pragma unroll 1
  for (uint32_t axis = 0; axis < present_copy.axis_count; ++axis) {
    const StridedCopy::Axis& own = present_copy.axes[axis];
    const uint64_t outer = axis + 1 < present_copy.axis_count ? index / own.length : 0;
    from += (index - outer * own.length) * own.from_step;
    to += (index - outer * own.length) * own.to_step;
    index = outer;
  }
}

// Several loads are in flight before the first store.
template <class From, class Convert>
__device__ void copy_units(uint64_t begin, uint64_t end, const Convert& convert) {
  constexpr uint64_t kAtOnce = 2;
  for (uint64_t index = begin + threadIdx.x; index < end; index += kAtOnce * blockDim.x) {
    From values[kAtOnce];
    uint64_t targets[kAtOnce];
#pragma unroll
    for (uint64_t step = 0; step < kAtOnce; ++step) {
      if (index + step * blockDim.x >= end) continue;
      uint64_t source = 0;
      find_unit(index + step * blockDim.x, source, targets[step]);
      values[step] = *at<const From>(source);
    }
#pragma unroll
    for (uint64_t step = 0; step < kAtOnce; ++step) {
      if (index + step * blockDim.x < end) *at<decltype(convert(values[0]))>(targets[step]) = convert(values[step]);
    }
  }
}

template <class T, int Count>
__device__ void cast_units(uint64_t begin, uint64_t end) {
  copy_units<Several<float, Count>>(begin, end, [](Several<float, Count> values) {
    Several<T, Count> result;
#pragma unroll
    for (int lane = 0; lane < Count; ++lane) result.lane[lane] = narrow<T>(values.lane[lane]);
    return result;
  });
}

__device__ inline void copy_tile(uint64_t begin, uint64_t end) {
  const auto same = [](auto value) { return value; };
  const bool is_whole = present_copy.unit == kVectorBytes;
  if (present_copy.cast == StridedCopy::Cast::to_bfloat16)
    return is_whole ? cast_units<BFloat16, 4>(begin, end) : cast_units<BFloat16, 1>(begin, end);
  if (present_copy.cast == StridedCopy::Cast::to_float16)
    return is_whole ? cast_units<Float16, 4>(begin, end) : cast_units<Float16, 1>(begin, end);
  switch (present_copy.unit) {
    case 1: return copy_units<uint8_t>(begin, end, same);
    case 2: return copy_units<uint16_t>(begin, end, same);
    case 4: return copy_units<uint32_t>(begin, end, same);
    case 8: return copy_units<uint64_t>(begin, end, same);
    default: return copy_units<uint4>(begin, end, same);
  }
}

__device__ inline void copy_tiles(const StridedCopy* copies, uint64_t count, uint64_t tiles) {
  uint64_t found = 0;
  for (uint64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    for (uint64_t beyond = count; beyond - found > 1;) {
      const uint64_t middle = (found + beyond) / 2;
      (copies[middle].first_tile <= tile ? found : beyond) = middle;
    }
    __syncthreads();
    copy_words(&present_copy, &copies[found], sizeof present_copy);
    __syncthreads();
    const uint64_t begin = present_copy.first + (tile - present_copy.first_tile) * StridedCopy::kUnitsPerTile;
    const uint64_t end = present_copy.first + present_copy.count;
    copy_tile(begin, end - begin < StridedCopy::kUnitsPerTile ? end : begin + StridedCopy::kUnitsPerTile);
  }
}

}  // namespace
}  // namespace unisono::impl
// NOLINTEND(modernize-avoid-c-arrays, misc-anonymous-namespace-in-header)
