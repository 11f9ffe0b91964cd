#include "paths/gpu/gpu.h"

#include "paths/gpu/one_sided/device.h"

namespace unisono::impl {
namespace {

[[noreturn]] void refuse_gpu() {
  if (!cuda_is_loaded())
    fail(UNISONO_INVALID_ARGUMENT, "the options ask for the GPU, but this program has not started CUDA");
  fail(UNISONO_UNSUPPORTED, "this Unisono was built without CUDA. Build it again with nvcc on the PATH.");
}

}  // namespace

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

void locate(Call& /*call*/, int /*ranks*/) { refuse_gpu(); }
std::unique_ptr<Device> open_device(const Roster& /*roster*/, const void* /*buffer*/, void* /*stream*/) {
  refuse_gpu();
}
bool thread_has_cuda_context() { return false; }

// No call gets past locate() to these.
void detach_from_thread(Call& /*call*/) {}
void note_thread_stream(Call& /*call*/) {}
void reduce_local_on_gpu(const Call& /*call*/) {}
std::unique_ptr<Gpu> make_gpu(const GpuWiring& /*wiring*/) { return nullptr; }

std::string describe_nccl(const Settings& /*settings*/) { return "not built in"; }
std::string describe_gpus() { return "not built in"; }

}  // namespace unisono::impl
