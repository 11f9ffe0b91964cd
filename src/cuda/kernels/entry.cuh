// How every kernel begins and ends: it learns whether it is cancelled and where the buffers are, and reports back.
#pragma once

#include "cuda/kernels/arguments.h"

// Device code has no std::array, and gets its addresses as integers.
// NOLINTBEGIN(modernize-avoid-c-arrays, performance-no-int-to-ptr, misc-anonymous-namespace-in-header)
namespace unisono::impl {
namespace {

enum Verdict : uint32_t { kOpen, kRun, kCancel };

// Each kernel leaves its lane at zero.
struct Lane {
  uint32_t blocks_arrived;
  uint32_t blocks_told;
  uint32_t blocks_left;
  volatile uint32_t verdict;
  uint64_t table[TableLayout(1, false, Pattern::copies).end / sizeof(uint64_t)];
};
__device__ Lane lanes[kKernelLanes];

// What a block works with.
__shared__ KernelArguments arguments;

template <class T>
__device__ T* at(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

__device__ inline uint32_t last_block() { return gridDim.x * gridDim.y - 1; }

__device__ inline TableLayout layout_of(const KernelTerms& terms) {
  return {uint32_t(terms.ranks), terms.scales_each, terms.pattern};
}

__device__ inline uint64_t table_copy_of(const KernelTerms& terms) {
  return terms.table_copy != 0 ? terms.table_copy : reinterpret_cast<uint64_t>(lanes[terms.lane].table);
}

__device__ inline void copy_words(void* to, const volatile void* from, uint32_t bytes) {
  for (uint32_t word = threadIdx.x; word < bytes / sizeof(uint64_t); word += blockDim.x)
    static_cast<uint64_t*>(to)[word] = static_cast<const volatile uint64_t*>(from)[word];
}

// The kernel says that it runs and then looks for a cancellation, and the host does the reverse. So one sees the other.
__device__ inline Verdict ask_host(const KernelTerms& terms) {
  auto* const status = at<volatile KernelStatus>(terms.status);
  if (status != nullptr && terms.may_take_long) {
    status->is_running = 1;
    __threadfence_system();
  }
  const bool is_cancelled = *at<const volatile uint32_t>(terms.cancelled) != 0;
  if (status != nullptr && is_cancelled) {
    status->was_cancelled = 1;
    status->is_running = 0;
  } else if (status != nullptr) {
    status->latest_call = terms.call;
  }
  return is_cancelled ? kCancel : kRun;
}

// Reads of one line of host memory queue up, at nearly a microsecond each. So the first block reads for all.
__device__ inline bool is_cancelled(const KernelTerms& terms) {
  if (terms.cancelled == 0) return false;
  Lane& lane = lanes[terms.lane];
  const uint32_t last = last_block();
  uint32_t verdict = kOpen;
  if (last == 0 || __syncthreads_or(threadIdx.x == 0 && atomicInc(&lane.blocks_arrived, last) == 0)) {
    // Not the thread that copies the table's first word, so that the two reads overlap.
    if (threadIdx.x == blockDim.x - 1) verdict = ask_host(terms);
    if (terms.table != 0) {
      copy_words(at<void>(table_copy_of(terms)), at<void>(terms.table), layout_of(terms).end);
      __threadfence();
    }
    const bool cancels = __syncthreads_or(verdict == kCancel);
    if (last == 0) return cancels;
    if (threadIdx.x == 0) lane.verdict = cancels ? kCancel : kRun;
  }
  if (threadIdx.x == 0) {
    do verdict = lane.verdict;
    while (verdict == kOpen);
    __threadfence();
    if (atomicInc(&lane.blocks_told, last) == last) lane.verdict = kOpen;
  }
  return __syncthreads_or(verdict == kCancel);
}

__device__ inline DeviceTransfer transfer_between(int sender, int receiver) {
  const auto& found = at<const volatile DeviceTransfer>(
      arguments.table_copy + layout_of(arguments).transfers)[sender * arguments.ranks + receiver];
  return {found.from, found.to, found.bytes};
}

// Fills in `arguments`. Returns false if the kernel must touch nothing.
__device__ inline bool begin(const KernelArguments& given) {
  if (is_cancelled(given)) return false;
  if (threadIdx.x == 0) static_cast<KernelTerms&>(arguments) = given;
  if (given.table == 0) {
    for (int rank = int(threadIdx.x); rank < given.ranks; rank += int(blockDim.x)) {
      arguments.in[rank] = given.in[rank];
      arguments.out[rank] = given.out[rank];
    }
    __syncthreads();
    return true;
  }
  const TableLayout layout = layout_of(given);
  copy_words(arguments.in, at<void>(table_copy_of(given) + layout.inputs), layout.outputs - layout.inputs);
  copy_words(arguments.out, at<void>(table_copy_of(given) + layout.outputs), layout.outputs - layout.inputs);
  __syncthreads();
  copy_words(static_cast<Operands*>(&arguments), at<void>(table_copy_of(given)), sizeof(Operands));
  __syncthreads();
  if (given.pattern != Pattern::reduce_scatterv) return true;
  for (int rank = int(threadIdx.x); rank < given.ranks; rank += int(blockDim.x)) {
    const DeviceTransfer own = transfer_between(rank, int(blockIdx.y));
    arguments.in[rank] = {own.from, 0};
    if (rank == 0) arguments.bytes = own.bytes;
  }
  __syncthreads();
  return true;
}

__device__ inline void end() {
  const bool has_said_that_it_runs = arguments.status != 0 && arguments.may_take_long;
  if (!has_said_that_it_runs && arguments.counter == 0) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  if (atomicInc(&lanes[arguments.lane].blocks_left, last_block()) != last_block()) return;
  __threadfence_system();
  if (has_said_that_it_runs) at<volatile KernelStatus>(arguments.status)->is_running = 0;
  if (arguments.counter == 0) return;
  // As a stream writes a Counter.
  if (uint32_t(arguments.count) != 0) {
    *at<volatile uint32_t>(arguments.counter) = uint32_t(arguments.count);
  } else {
    *at<volatile uint64_t>(arguments.counter) = arguments.count;
  }
}

}  // namespace
}  // namespace unisono::impl
// NOLINTEND(modernize-avoid-c-arrays, performance-no-int-to-ptr, misc-anonymous-namespace-in-header)
