#include "cuda/kernels/arguments.h"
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
  if (arguments.cancelled == 0) return false;
  const auto* word = reinterpret_cast<const volatile uint32_t*>(arguments.cancelled);
  return __syncthreads_or(threadIdx.x == 0 && learn_verdict(word) == kCancel);
}

template <class T>
struct Unpacked {
  T lane[kVectorBytes / sizeof(T)];
};

// Bytes are shifted out as they are needed. Unpacked at once, eight sources would take 128 registers.
template <class T>
__device__ T lane_of(uint4 vector, int lane) {
  if constexpr (sizeof(T) == 1) {
    return reinterpret_bits<T>(uint8_t(lane_of<uint32_t>(vector, lane / 4) >> lane % 4 * 8));
  } else {
    return reinterpret_bits<Unpacked<T>>(vector).lane[lane];
  }
}

// Reduces vector `index` of up to kGroup ranks.
template <unisono_op Op, class T, int Lanes>
__device__ __forceinline__ void reduce_vectors(const KernelArguments& arguments, uint64_t index,
                                               Wide<T> (&result)[Lanes]) {
  uint4 vectors[kGroup];
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    if (i < arguments.ranks) vectors[i] = block_of<const uint4>(arguments.in[i], blockIdx.y)[index];
  }
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    result[lane] =
        reduce_in_order<Op, kGroup>([&](int i) { return widen(lane_of<T>(vectors[i], lane)); }, 0, arguments.ranks);
  }
}

template <unisono_op Op, class T>
__device__ __forceinline__ Wide<T> reduce_elements(const KernelArguments& arguments, uint64_t index) {
  const auto load = [&](int source) {
    if (kIsNarrow<T> && (arguments.wide_inputs >> source & 1) != 0) {
      return block_of<const Wide<T>>(arguments.in[source], blockIdx.y)[index];
    }
    return widen(block_of<const T>(arguments.in[source], blockIdx.y)[index]);
  };
  const int groups = (arguments.ranks + kGroup - 1) / kGroup;
  Wide<T> partials[kMostGpuRanks / kGroup];
#pragma unroll 1
  for (int group = 0; group < groups; ++group) {
    partials[group] = reduce_in_order<Op, kGroup>(load, group * kGroup, arguments.ranks);
  }
  const auto value = reduce_in_order<Op, kMostGpuRanks / kGroup>([&](int i) { return partials[i]; }, 0, groups);
  if constexpr (Op == UNISONO_PRODUCT) {
    T factor;
    memcpy(&factor, arguments.factor, sizeof factor);
    if (arguments.scaled) return combine<Op>(value, widen(factor));
  }
  return value;
}

template <unisono_op Op, class Value>
__device__ Value finish(Value value, int divisor) {
  if constexpr (Op == UNISONO_AVERAGE) value = divide(value, divisor);
  return value;
}

template <class Unit>
__device__ void store_result(const KernelArguments& arguments, uint64_t index, Unit result) {
  const bool scatter = arguments.pattern == Pattern::reduce_scatter;
  const int end = scatter ? blockIdx.y + 1 : arguments.ranks;
#pragma unroll 1
  for (int rank = blockIdx.y; rank < end; ++rank) {
    if (arguments.out[rank].address != 0) block_of<Unit>(arguments.out[rank], 0)[index] = result;
  }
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
      reduce_vectors<Op, T>(arguments, index, values);
      Unpacked<T> result;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        result.lane[lane] = narrow<T>(finish<Op>(values[lane], arguments.divisor));
      store_result(arguments, index, reinterpret_bits<uint4>(result));
    }
  }
  for (uint64_t index = vectors * kLanes + first_index(); index < arguments.bytes / sizeof(T); index += index_step()) {
    const Wide<T> value = finish<Op>(reduce_elements<Op, T>(arguments, index), arguments.divisor);
    if (kIsNarrow<T> && arguments.wide_output) {
      store_result(arguments, index, value);
    } else {
      store_result(arguments, index, narrow<T>(value));
    }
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
    if (a == b && arguments.in[a].address == arguments.out[a].address) return;
    for (uint64_t index = begin + first_index(); index < end; index += index_step()) {
      const Unit from_a = block_of<const Unit>(arguments.in[a], b)[index];
      const Unit from_b = block_of<const Unit>(arguments.in[b], a)[index];
      block_of<Unit>(arguments.out[b], a)[index] = from_a;
      if (a != b) block_of<Unit>(arguments.out[a], b)[index] = from_b;
    }
    return;
  }
  if (arguments.pattern == Pattern::copies) {
    const Unit* from = block_of<const Unit>(arguments.in[task], 0);
    for (uint64_t index = begin + first_index(); index < end; index += index_step()) {
      block_of<Unit>(arguments.out[task], 0)[index] = from[index];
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
  const uint64_t bytes = arguments.pattern == Pattern::copies ? arguments.in[blockIdx.y].stride : arguments.bytes;
  const uint64_t units = bytes / sizeof(Unit);
  move_units<Unit>(arguments, 0, units);
  move_units<uint8_t>(arguments, units * sizeof(Unit), bytes);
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

// Ranks that replay different graphs would get the result of the leader's. Each input is a word that must equal
// `bytes`.
UNISONO_KERNEL(unisono_compare_tokens) {
  if (threadIdx.x >= arguments.ranks) return;
  if (*block_of<const volatile uint32_t>(arguments.in[threadIdx.x], 0) == arguments.bytes) return;
  *block_of<volatile uint32_t>(arguments.out[0], 0) = uint32_t(arguments.bytes);
  *reinterpret_cast<volatile uint32_t*>(arguments.cancelled) = 1;
  __threadfence_system();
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
