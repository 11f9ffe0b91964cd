#include "paths/cuda/gpu.h"

namespace unisono::impl {

// Even this build tells GPU memory apart, so that passing some is an error and not a crash.
bool is_gpu_memory(const void* pointer) {
  constexpr int kMemoryTypeAttribute = 2;
  constexpr unsigned kDeviceMemory = 2;
  static const auto get_attribute = [] {
    int (*function)(void*, int, const void*) = nullptr;
    Library("libcuda.so.1").find(function, "cuPointerGetAttribute");
    return function;
  }();
  unsigned type = 0;
  return get_attribute(&type, kMemoryTypeAttribute, pointer) == 0 && type == kDeviceMemory;
}

std::unique_ptr<GpuPath> make_shared_gpu_path(Lockstep& /*lockstep*/, const Health& /*health*/, FlagPage& /*flags*/) {
  fail(UNISONO_UNSUPPORTED, "this Unisono was built without CUDA. Build it again with nvcc on the PATH.");
}

std::string describe_gpus() { return "not built in"; }

}  // namespace unisono::impl
