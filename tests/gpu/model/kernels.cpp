// The library's own kernels, compiled for the host. A grid is two blocks of one thread for each task, one after the
// other.

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <utility>

#include "gpu/model/device.h"

// NOLINTBEGIN: CUDA's names.
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

namespace {

struct {
  unsigned x, y;
} blockIdx, gridDim, threadIdx, blockDim{1, 1};

void __syncthreads() {}
bool __syncthreads_or(bool predicate) { return predicate; }
void __threadfence() {}
void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }
void __trap() { unisono::gpu_model::fail_context(); }
uint32_t atomicInc(uint32_t* word, uint32_t last) { return std::exchange(*word, *word >= last ? 0 : *word + 1); }

}  // namespace

#include "cuda/kernels/device_code.cu"
// NOLINTEND

namespace unisono::gpu_model {

void run_kernel(const std::string& name, const void* arguments, unsigned tasks) {
  using impl::KernelArguments;
  auto* const kernel = reinterpret_cast<void (*)(KernelArguments)>(dlsym(RTLD_DEFAULT, name.c_str()));
  gridDim = {2, tasks};
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) kernel(*static_cast<const KernelArguments*>(arguments));
  }
}

}  // namespace unisono::gpu_model
