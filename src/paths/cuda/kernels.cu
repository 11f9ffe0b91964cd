#include "paths/cuda/kernel_arguments.h"
#include "reduce/operators.h"

namespace unisono::impl {
namespace {

constexpr int kGroup = 8;  // Sources whose loads are in flight together. Such runs are subtrees of the order.

template <class T>
__device__ T* block_of(const DeviceBuffer& buffer, int block) {
  return reinterpret_cast<T*>(buffer.address + block * buffer.stride);
}

__device__ uint64_t first_index() { return uint64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x; }
__device__ uint64_t index_step() { return uint64_t{gridDim.x} * kThreadsPerBlock; }

enum Verdict : uint32_t { kOpen, kRun, kCancel };

// A module's kernels run one at a time, and each leaves these at zero.
__device__ uint32_t blocks_arrived;
__device__ uint32_t blocks_told;
__device__ volatile uint32_t shared_verdict;

// Reads of one word of host memory queue up, at nearly a microsecond each. So the first block reads it for all.
__device__ uint32_t learn_verdict(const volatile uint32_t* cancelled_word) {
  const uint32_t last = gridDim.x * gridDim.y - 1;
  if (last == 0) return *cancelled_word != 0 ? kCancel : kRun;
  if (atomicInc(&blocks_arrived, last) == 0) shared_verdict = *cancelled_word != 0 ? kCancel : kRun;
  uint32_t verdict = kOpen;
  while (verdict == kOpen) verdict = shared_verdict;
  __threadfence();
  if (atomicInc(&blocks_told, last) == last) shared_verdict = kOpen;
  return verdict;
}

__device__ bool cancelled(const KernelArguments& arguments) {
  const auto* word = reinterpret_cast<const volatile uint32_t*>(arguments.cancelled);
  return __syncthreads_or(threadIdx.x == 0 && learn_verdict(word) == kCancel);
}

// One element, or a vector of them.
template <class T, int Lanes>
using Pack = std::conditional_t<Lanes == 1, T, uint4>;

template <class T>
struct Unpacked {
  T lane[kVectorBytes / sizeof(T)];
};

template <class T>
__device__ T lane_of(T element, int /*lane*/) {
  return element;
}

// Bytes are shifted out as they are needed. Unpacked at once, eight sources would take 128 registers.
template <class T>
__device__ T lane_of(uint4 vector, int lane) {
  if constexpr (sizeof(T) == 1) {
    return reinterpret_bits<T>(uint8_t(lane_of<uint32_t>(vector, lane / 4) >> lane % 4 * 8));
  } else {
    return reinterpret_bits<Unpacked<T>>(vector).lane[lane];
  }
}

// Reduces pack `index` of up to kGroup ranks from `first` on.
template <unisono_op Op, class T, int Lanes>
__device__ __forceinline__ void reduce_group(const KernelArguments& arguments, int first, uint64_t index,
                                             Wide<T> (&result)[Lanes]) {
  const int count = arguments.ranks - first;
  Pack<T, Lanes> packs[kGroup];
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    if (i < count) packs[i] = block_of<const Pack<T, Lanes>>(arguments.in[first + i], blockIdx.y)[index];
  }
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    result[lane] = reduce_in_order<Op, kGroup>([&](int i) { return widen(lane_of<T>(packs[i], lane)); }, 0, count);
  }
}

template <unisono_op Op, class T>
__device__ T finish(Wide<T> value, int ranks) {
  if constexpr (Op == UNISONO_AVERAGE) value = divide(value, ranks);
  return narrow<T>(value);
}

template <class Unit>
__device__ void store_result(const KernelArguments& arguments, uint64_t index, Unit result) {
  const bool scatter = arguments.pattern == Pattern::reduce_scatter;
  const int end = scatter ? blockIdx.y + 1 : arguments.ranks;
#pragma unroll 1
  for (int rank = blockIdx.y; rank < end; ++rank) block_of<Unit>(arguments.out[rank], 0)[index] = result;
}

// One thread reads an element of all inputs before it writes that element anywhere, so in place is safe.
template <unisono_op Op, class T>
__device__ void reduce(const KernelArguments& arguments) {
  if (cancelled(arguments)) return;
  constexpr int kLanes = kVectorBytes / sizeof(T);
  uint64_t vectors = 0;
  if constexpr (kLanes > 1) {
    if (arguments.alignment == kVectorBytes && arguments.ranks <= kGroup) vectors = arguments.bytes / kVectorBytes;
    for (uint64_t index = first_index(); index < vectors; index += index_step()) {
      Wide<T> values[kLanes];
      reduce_group<Op, T>(arguments, 0, index, values);
      Unpacked<T> result;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) result.lane[lane] = finish<Op, T>(values[lane], arguments.ranks);
      store_result(arguments, index, reinterpret_bits<uint4>(result));
    }
  }
  const int groups = (arguments.ranks + kGroup - 1) / kGroup;
  for (uint64_t index = vectors * kLanes + first_index(); index < arguments.bytes / sizeof(T); index += index_step()) {
    Wide<T> partials[kMostGpuRanks / kGroup][1];
#pragma unroll 1
    for (int group = 0; group < groups; ++group) reduce_group<Op, T>(arguments, group * kGroup, index, partials[group]);
    const auto value = reduce_in_order<Op, kMostGpuRanks / kGroup>([&](int i) { return partials[i][0]; }, 0, groups);
    store_result(arguments, index, finish<Op, T>(value, arguments.ranks));
  }
}

template <unisono_type Type, class T, unisono_op Op>
__device__ void reduce_if_defined(const KernelArguments& arguments) {
  if constexpr (has_kernel(Type, Op)) reduce<Op, T>(arguments);
}

// Moves the units from `begin` to `end` of this task's blocks.
template <class Unit>
__device__ void move_units(const KernelArguments& arguments, uint64_t begin, uint64_t end) {
  const int task = blockIdx.y;
  if (arguments.pattern == Pattern::all_to_all) {
    // Counts through the pairs (a, b) with b <= a. Both are read before either is written, so in place is safe.
    int a = 0;
    int b = task;
    while (b > a) b -= ++a;
    for (uint64_t index = begin + first_index(); index < end; index += index_step()) {
      const Unit from_a = block_of<const Unit>(arguments.in[a], b)[index];
      const Unit from_b = block_of<const Unit>(arguments.in[b], a)[index];
      block_of<Unit>(arguments.out[b], a)[index] = from_a;
      if (a != b) block_of<Unit>(arguments.out[a], b)[index] = from_b;
    }
    return;
  }
  const Unit* source =
      block_of<const Unit>(arguments.in[arguments.pattern == Pattern::broadcast ? arguments.root : task], 0);
  for (uint64_t index = begin + first_index(); index < end; index += index_step()) {
    const Unit value = source[index];
    for (int rank = 0; rank < arguments.ranks; ++rank) {
      Unit* target = block_of<Unit>(arguments.out[rank], task);
      if (target != nullptr && target != source) target[index] = value;
    }
  }
}

template <class Unit>
__device__ void move(const KernelArguments& arguments) {
  const uint64_t units = arguments.bytes / sizeof(Unit);
  move_units<Unit>(arguments, 0, units);
  move_units<uint8_t>(arguments, units * sizeof(Unit), arguments.bytes);
}

}  // namespace

#define UNISONO_KERNEL(name)               \
  extern "C" __global__ __launch_bounds__( \
      kThreadsPerBlock, kBlocksPerMultiprocessor) void name(const __grid_constant__ KernelArguments arguments)

UNISONO_KERNEL(unisono_move) {
  if (cancelled(arguments)) return;
  if (arguments.alignment == kVectorBytes) {
    move<uint4>(arguments);
  } else if (arguments.alignment >= sizeof(uint32_t)) {
    move<uint32_t>(arguments);
  } else {
    move<uint8_t>(arguments);
  }
}

// Named by type and operator number, such as UNISONO_FLOAT32_0. Those that has_kernel denies are empty.
#define UNISONO_REDUCTION(name, type, T, op) \
  UNISONO_KERNEL(name##op) { reduce_if_defined<type, T, unisono_op(op)>(arguments); }
#define UNISONO_REDUCTIONS(type, T)       \
  UNISONO_REDUCTION(type##_, type, T, 0)  \
  UNISONO_REDUCTION(type##_, type, T, 1)  \
  UNISONO_REDUCTION(type##_, type, T, 2)  \
  UNISONO_REDUCTION(type##_, type, T, 3)  \
  UNISONO_REDUCTION(type##_, type, T, 4)  \
  UNISONO_REDUCTION(type##_, type, T, 5)  \
  UNISONO_REDUCTION(type##_, type, T, 6)  \
  UNISONO_REDUCTION(type##_, type, T, 7)  \
  UNISONO_REDUCTION(type##_, type, T, 8)  \
  UNISONO_REDUCTION(type##_, type, T, 9)  \
  UNISONO_REDUCTION(type##_, type, T, 10) \
  UNISONO_REDUCTION(type##_, type, T, 11) \
  UNISONO_REDUCTION(type##_, type, T, 12)
static_assert(kOpNames.size() == 13);
UNISONO_FOR_EACH_ELEMENT(UNISONO_REDUCTIONS)

}  // namespace unisono::impl
