#include "cuda/kernels/entry.cuh"
#include "cuda/kernels/strided.cuh"
#include "reduce/operators.h"

// As in entry.cuh. A reduction stays one function, so that its loads are in flight together.
// NOLINTBEGIN(modernize-avoid-c-arrays, performance-no-int-to-ptr, readability-function-cognitive-complexity)
namespace unisono::impl {
namespace {

constexpr int kGroup = 8;  // Sources whose loads are in flight together. Such runs are subtrees of the order.

template <class T>
__device__ T* block_of(const DeviceBuffer& buffer, int block) {
  return reinterpret_cast<T*>(buffer.address + block * buffer.stride);
}

__device__ uint64_t first_index() { return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ uint64_t index_step() { return uint64_t{gridDim.x} * blockDim.x; }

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
__device__ __forceinline__ void reduce_vectors(uint64_t index, Wide<T> (&result)[Lanes]) {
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

template <unisono_op Op, class Load>
__device__ __forceinline__ auto reduce_sources(const Load& load, int sources) {
  const int groups = (sources + kGroup - 1) / kGroup;
  decltype(load(0)) partials[kMostGpuRanks / kGroup];
#pragma unroll 1
  for (int group = 0; group < groups; ++group) {
    partials[group] = reduce_in_order<Op, kGroup>(load, group * kGroup, sources);
  }
  return reduce_in_order<Op, kMostGpuRanks / kGroup>([&](int i) { return partials[i]; }, 0, groups);
}

template <unisono_op Op, class T>
__device__ __forceinline__ Wide<T> reduce_elements(uint64_t index, int sources) {
  const auto load = [&](int source) {
    if (kIsNarrow<T> && (arguments.wide_inputs >> source & 1) != 0) {
      return block_of<const Wide<T>>(arguments.in[source], blockIdx.y)[index];
    }
    return widen(block_of<const T>(arguments.in[source], blockIdx.y)[index]);
  };
  if constexpr (Op == UNISONO_PRODUCT) {
    if (arguments.scales_each) {
      const uint64_t factors = arguments.table_copy + layout_of(arguments).factors;
      return reduce_sources<UNISONO_SUM>(
          [&](int source) { return combine<Op>(load(source), widen(*at<const T>(factors + 16 * source))); }, sources);
    }
  }
  const Wide<T> value = reduce_sources<Op>(load, sources);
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
__device__ void store_result(uint64_t index, Unit result, int first, int end) {
#pragma unroll 1
  for (int rank = first; rank < end; ++rank) {
    if (arguments.out[rank].address != 0) block_of<Unit>(arguments.out[rank], 0)[index] = result;
  }
}

// One thread reads an element of all inputs before it writes that element anywhere, so in place is safe. A scan goes
// from the highest rank down, whose input no other needs.
template <unisono_op Op, class T>
__device__ void reduce() {
  const bool scans = arguments.pattern == Pattern::scan || arguments.pattern == Pattern::exscan;
  const int end = arguments.pattern == Pattern::all_reduce ? arguments.ranks : int(blockIdx.y) + 1;
  constexpr int kLanes = kVectorBytes / sizeof(T);
  uint64_t vectors = 0;
  if constexpr (kLanes > 1) {
    if (arguments.alignment == kVectorBytes && arguments.ranks <= kGroup && !scans && !arguments.scales_each)
      vectors = arguments.bytes / kVectorBytes;
    for (uint64_t index = first_index(); index < vectors; index += index_step()) {
      Wide<T> values[kLanes];
      reduce_vectors<Op, T>(index, values);
      Unpacked<T> result;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        result.lane[lane] = narrow<T>(finish<Op>(values[lane], arguments.divisor));
      store_result(index, reinterpret_bits<uint4>(result), int(blockIdx.y), end);
    }
  }
  const int skipped = arguments.pattern == Pattern::exscan ? 1 : 0;
  for (uint64_t index = vectors * kLanes + first_index(); index < arguments.bytes / sizeof(T); index += index_step()) {
#pragma unroll 1
    for (int sources = arguments.ranks - skipped; sources > 0; sources = scans ? sources - 1 : 0) {
      const Wide<T> value = finish<Op>(reduce_elements<Op, T>(index, sources), scans ? sources : arguments.divisor);
      const int first = scans ? sources - 1 + skipped : int(blockIdx.y);
      if (kIsNarrow<T> && arguments.wide_output) {
        store_result(index, value, first, end);
      } else {
        store_result(index, narrow<T>(value), first, scans ? first + 1 : end);
      }
    }
  }
}

template <unisono_type Type, class T, unisono_op Op>
__device__ void reduce_if_defined(const KernelArguments& given) {
  if constexpr (has_kernel(Type, Op)) {
    if (!begin(given)) return;
    reduce<Op, T>();
    end();
  }
}

// Counts through the pairs (a, b) with b <= a.
__device__ void find_pair(int task, int& a, int& b) {
  for (a = 0, b = task; b > a;) b -= ++a;
}

// Both are read before either is written, so in place is safe: the two are then of one length.
template <class Unit>
__device__ void trade_units(DeviceTransfer one, DeviceTransfer other) {
  const uint64_t units = (one.bytes > other.bytes ? one.bytes : other.bytes) / sizeof(Unit);
  for (uint64_t index = first_index(); index < units; index += index_step()) {
    const bool has_one = index < one.bytes / sizeof(Unit);
    const bool has_other = index < other.bytes / sizeof(Unit);
    const Unit from_one = has_one ? at<const Unit>(one.from)[index] : Unit{};
    const Unit from_other = has_other ? at<const Unit>(other.from)[index] : Unit{};
    if (has_one) at<Unit>(one.to)[index] = from_one;
    if (has_other) at<Unit>(other.to)[index] = from_other;
  }
}

template <class Unit>
__device__ void trade() {
  int a = arguments.root;
  int b = int(blockIdx.y);
  if (arguments.pattern == Pattern::trades) find_pair(b, a, b);
  const DeviceTransfer one = transfer_between(a, b);
  const DeviceTransfer other = a != b ? transfer_between(b, a) : DeviceTransfer{};
  if (a == b && one.from == one.to) return;
  trade_units<Unit>(one, other);
  const auto rest_of = [](const DeviceTransfer& whole) {
    const uint64_t done = whole.bytes / sizeof(Unit) * sizeof(Unit);
    return DeviceTransfer{whole.from + done, whole.to + done, whole.bytes - done};
  };
  trade_units<uint8_t>(rest_of(one), rest_of(other));
}

// Moves the units from `begin` to `end` of this task's blocks.
template <class Unit>
__device__ void move_units(uint64_t begin, uint64_t end) {
  const int task = blockIdx.y;
  if (arguments.pattern == Pattern::all_to_all) {
    // Both are read before either is written, so in place is safe.
    int a = 0;
    int b = 0;
    find_pair(task, a, b);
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
__device__ void move() {
  if (arguments.pattern >= Pattern::trades) return trade<Unit>();
  const uint64_t bytes = arguments.pattern == Pattern::copies ? arguments.in[blockIdx.y].stride : arguments.bytes;
  const uint64_t units = bytes / sizeof(Unit);
  move_units<Unit>(0, units);
  move_units<uint8_t>(units * sizeof(Unit), bytes);
}

}  // namespace

#define UNISONO_KERNEL(name)               \
  extern "C" __global__ __launch_bounds__( \
      kThreadsPerBlock, kBlocksPerMultiprocessor) void name(const __grid_constant__ KernelArguments given)

UNISONO_KERNEL(unisono_move) {
  if (!begin(given)) return;
  if (arguments.alignment == kVectorBytes) {
    move<uint4>();
  } else if (arguments.alignment >= sizeof(uint32_t)) {
    move<uint32_t>();
  } else {
    move<uint8_t>();
  }
  end();
}

// Ranks that replay different graphs would get the result of the leader's. Each input is a word that must equal
// `bytes`. If one differs, that goes to `status`, and the words in the outputs are cleared.
UNISONO_KERNEL(unisono_compare_tokens) {
  bool differs = false;
  for (int rank = int(threadIdx.x); rank < given.ranks; rank += int(blockDim.x))
    differs |= *at<const volatile uint32_t>(given.in[rank].address) != given.bytes;
  if (!differs) return;
  for (int rank = 0; rank <= given.ranks; ++rank) *at<volatile uint32_t>(given.out[rank].address) = 0;
  *at<volatile uint32_t>(given.status) = uint32_t(given.bytes);
  *at<volatile uint32_t>(given.cancelled) = 1;
  __threadfence_system();
}

// The table has `count` copies, which make `bytes` tiles.
UNISONO_KERNEL(unisono_copy_strided) { copy_tiles(at<const StridedCopy>(given.table), given.count, given.bytes); }

// Ends the context, if the word at `cancelled` is set.
UNISONO_KERNEL(unisono_trap) {
  if (*at<const volatile uint32_t>(given.cancelled) != 0) __trap();
}

// Named by type and operator number, such as UNISONO_FLOAT32_0. Those that has_kernel denies are empty.
#define UNISONO_REDUCTION(name, type, T, op) \
  UNISONO_KERNEL(name##op) { reduce_if_defined<type, T, unisono_op(op)>(given); }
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
// NOLINTEND(modernize-avoid-c-arrays, performance-no-int-to-ptr, readability-function-cognitive-complexity)
