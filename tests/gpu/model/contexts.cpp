// Contexts, modules, and what streams do besides copying.

#include <dlfcn.h>

#include <bit>
#include <cstring>
#include <span>

#include "cuda/kernels/arguments.h"
#include "gpu/model/memory.h"

struct CUctx_st {
  static inline std::atomic<uint64_t> made = 0;

  std::atomic<uint64_t> id = ++made;  // Zero once it is destroyed.
};

struct CUfunc_st {
  std::string name;
};

namespace unisono::gpu_model {
namespace {

thread_local std::vector<CUcontext> stack;
std::atomic<bool> has_primary = false;

bool perform(const CUstreamBatchMemOpParams& step) {
  const auto& wait = step.waitValue;
  const bool is_wide =
      step.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64 || step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64;
  auto& wide = *std::bit_cast<uint64_t*>(wait.address);
  auto& narrow = *std::bit_cast<uint32_t*>(wait.address);
  if (step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64 || step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) {
    is_wide ? std::atomic_ref(wide).store(step.writeValue.value64)
            : std::atomic_ref(narrow).store(step.writeValue.value);
    return true;
  }
  const uint64_t present = is_wide ? std::atomic_ref(wide).load() : std::atomic_ref(narrow).load();
  const uint64_t given = is_wide ? wait.value64 : wait.value;
  return wait.flags == CU_STREAM_WAIT_VALUE_AND ? (present & given) != 0 : int64_t(present - given) >= 0;
}

}  // namespace

CUcontext current_context() { return stack.empty() ? nullptr : stack.back(); }

CUcontext primary_context() {
  static auto* const primary = new CUctx_st;
  has_primary = true;
  return primary;
}

}  // namespace unisono::gpu_model

using namespace unisono::gpu_model;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, google-runtime-int)

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult /*result*/, const char** text) {
  return *text = "an error of the model", CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int bytes, CUdevice /*device*/) {
  return std::strncpy(name, "model", bytes), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice /*device*/) { return *uuid = {"model"}, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*which*/, CUdevice /*device*/) {
  return *value = 1, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return *context = primary_context(), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* is_active) {
  return *flags = 0, *is_active = int{has_primary}, CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice /*device*/) {
  return cuCtxPushCurrent(*context = new CUctx_st);
}

CUresult cuCtxDestroy(CUcontext context) {
  return forget_memory_of(context), context->id = 0, std::erase(stack, context), CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current_context(), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return stack = {context}, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return stack.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = stack.back(), stack.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) {
  return *device = 0, current_context() != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return context != nullptr && (*id = context->id) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* /*mode*/) { return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  return *module = std::bit_cast<CUmodule>(uintptr_t{1}), synchronize_for_freeing();
}
CUresult cuModuleUnload(CUmodule /*module*/) { return synchronize_for_freeing(); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  return *function = new CUfunc_st{name}, CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute /*which*/, CUfunction /*function*/) {
  return *value = 0, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned tasks, unsigned /*z*/, unsigned /*threads*/,
                        unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, CUstream stream, void** parameters,
                        void** /*extra*/) {
  if (blocks == 0 || tasks == 0) return CUDA_ERROR_INVALID_VALUE;
  // Only the tests' own kernel has none.
  if (parameters == nullptr) return enqueue_once(stream, fail_context), CUDA_SUCCESS;
  enqueue_once(stream, [function, tasks, arguments = *static_cast<unisono::impl::KernelArguments*>(*parameters)] {
    run_kernel(function->name, &arguments, tasks);
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* steps, unsigned /*flags*/) {
  for (const CUstreamBatchMemOpParams& step : std::span(steps, count)) {
    if (!is_known_memory(std::bit_cast<void*>(step.waitValue.address))) return CUDA_ERROR_INVALID_VALUE;
    const bool writes =
        step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 || step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64;
    if (writes && step.writeValue.flags != 0) return CUDA_ERROR_INVALID_VALUE;
  }
  enqueue(stream, {[all = std::vector(steps, steps + count), done = size_t{0}]() mutable {
            while (done < all.size() && perform(all[done])) ++done;
            return done == all.size();
          }});
  return CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data, unsigned /*flags*/) {
  return enqueue_once(stream, [=] { callback(stream, CUDA_SUCCESS, data); }), CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, google-runtime-int)
