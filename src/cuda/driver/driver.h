// The CUDA driver, loaded at run time, and owners for what it hands out.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>

#include "base/steps.h"
#include "os/library.h"

namespace unisono::impl {

// clang-format off
#define UNISONO_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetId) X(cuCtxPopCurrent) X(cuCtxPushCurrent) \
  X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDevicePrimaryCtxGetState) \
  X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) X(cuDriverGetVersion) X(cuEventCreate) X(cuEventDestroy) \
  X(cuEventQuery) X(cuEventRecord) X(cuEventRecordWithFlags) X(cuEventSynchronize) X(cuFuncGetAttribute) \
  X(cuGetErrorString) X(cuInit) X(cuIpcCloseMemHandle) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuLaunchKernel) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostGetDevicePointer) X(cuMemHostRegister) X(cuMemHostUnregister) \
  X(cuMemcpyAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuModuleGetFunction) X(cuModuleLoadData) \
  X(cuModuleUnload) X(cuPointerGetAttributes) X(cuStreamAddCallback) X(cuStreamBatchMemOp) X(cuStreamCreate) \
  X(cuStreamDestroy) X(cuStreamGetCtx) X(cuStreamIsCapturing) X(cuStreamQuery) X(cuStreamSynchronize) \
  X(cuStreamWaitEvent) X(cuThreadExchangeStreamCaptureMode) X(cuStreamGetId) X(cuStreamGetCaptureInfo) \
  X(cuUserObjectCreate) X(cuGraphRetainUserObject) X(cuMemAddressFree) X(cuMemAddressReserve) X(cuMemCreate) \
  X(cuMemExportToShareableHandle) X(cuMemGetAddressRange) X(cuMemGetAllocationGranularity) \
  X(cuMemGetAllocationPropertiesFromHandle) X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemRelease) \
  X(cuMemRetainAllocationHandle) X(cuMemSetAccess) X(cuMemUnmap)
// clang-format on

#if CUDA_VERSION >= 13000
#define UNISONO_NEWER_DRIVER_FUNCTIONS(X) X(cuMemcpyBatchAsync)
#else
#define UNISONO_NEWER_DRIVER_FUNCTIONS(X)
#endif

struct Driver {
  UNISONO_DRIVER_FUNCTIONS(UNISONO_FUNCTION_MEMBER)
  UNISONO_NEWER_DRIVER_FUNCTIONS(UNISONO_FUNCTION_MEMBER)
};

// Loads the library on first use, but does not initialize CUDA.
const Driver& driver();

[[noreturn]] void fail_cuda(CUresult result, const char* action);

inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) fail_cuda(result, action);
}

// A handle is used again after its context is destroyed, but an id is not.
struct ContextIdentity {
  static ContextIdentity current();
  // False once the program has destroyed the context, and with it all that we made there.
  [[nodiscard]] bool alive() const;

  CUcontext handle = nullptr;
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
};

// Makes `context` current, and puts the caller's back. Meanwhile this thread may allocate and query although some
// stream is being captured.
class ContextScope {
 public:
  explicit ContextScope(void* context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Runs `steps` with `context` current, whichever thread advances them. While `is_waiting` says that they cannot move,
// it leaves the driver alone: threads that poll it slow down the one that has work for it.
Steps in_context(void* context, Steps steps, std::function<bool()> is_waiting = {});

// Runs `destroy` in `context`. If that is gone, so are its handles, and their owners only forget them.
void destroy_in(const ContextIdentity& context, const std::function<void()>& destroy) noexcept;
bool handles_are_stale();

// For an object that owns handles of the current context.
template <class T, class... Arguments>
std::shared_ptr<T> make_in_context(Arguments&&... arguments) {
  const ContextIdentity context = ContextIdentity::current();
  return {new T{std::forward<Arguments>(arguments)...},
          [context](T* object) { destroy_in(context, [&] { delete object; }); }};
}

template <auto Release>
struct Releaser {
  template <class T>
  void operator()(T* handle) const {
    if (handles_are_stale()) return;
    if constexpr (std::is_same_v<T, std::byte>) {
      (driver().*Release)(reinterpret_cast<CUdeviceptr>(handle));
    } else {
      (driver().*Release)(handle);
    }
  }
};

// Each must be destroyed while its context is current.
using Event = std::unique_ptr<CUevent_st, Releaser<&Driver::cuEventDestroy>>;
using Stream = std::unique_ptr<CUstream_st, Releaser<&Driver::cuStreamDestroy>>;
using Module = std::unique_ptr<CUmod_st, Releaser<&Driver::cuModuleUnload>>;
using DeviceMemory = std::unique_ptr<std::byte, Releaser<&Driver::cuMemFree>>;
using ImportedMemory = std::unique_ptr<std::byte, Releaser<&Driver::cuIpcCloseMemHandle>>;
using HostRegistration = std::unique_ptr<void, Releaser<&Driver::cuMemHostUnregister>>;

Event create_event();
Stream create_stream();
DeviceMemory allocate_device_memory(size_t bytes);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline std::byte* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): the driver's form of a pointer.
}

// An event that is `external` keeps its meaning outside of the graph that the stream is being captured into.
void record(CUevent event, CUstream stream, bool external = false);
void wait_on(CUstream stream, CUevent event, bool external = false);
Steps completion_of(CUevent event);
// For any thread, with or without a context, also while another captures a graph.
bool is_complete(CUevent event);
void copy_on(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t bytes);

// Unlike its handle, never used again.
uint64_t identity_of(CUstream stream);
// Keeps `resource` until the graph that the stream is being captured into is destroyed, with all that were made of it.
// A thread of CUDA's then releases it, and must not call the driver.
void keep_with_graph(CUstream stream, std::shared_ptr<void> resource);

}  // namespace unisono::impl
