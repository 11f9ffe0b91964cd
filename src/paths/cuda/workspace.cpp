#include "paths/cuda/workspace.h"

namespace unisono::impl {
namespace {

void validate_buffer(const char* name, const Allocation& allocation, size_t bytes, CUdevice device) {
  if (bytes == 0) return;
  if (allocation.kind == MemoryKind::pageable) {
    fail(UNISONO_UNSUPPORTED,
         "the {} is pageable host memory, but the call is for the GPU: it has a stream, a GPU buffer or "
         "UNISONO_MEMORY_CUDA. Use device, managed or pinned memory for both buffers.",
         name);
  }
  if (allocation.kind == MemoryKind::device && allocation.device != device) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} is on GPU {}, but the call runs on GPU {}", name, allocation.device, device);
  }
  // Only plain allocations have a known end: a virtual-memory range may go on in another mapping.
  const size_t room = allocation.base + allocation.bytes - allocation.address;
  if (allocation.exportable && bytes > room) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} needs {} bytes, but its allocation ends after {}", name, bytes, room);
  }
}

}  // namespace

Workspace::Workspace() {
  check(driver().cuCtxGetDevice(&device), "get the context's GPU");
  check(driver().cuDeviceGetUuid(&device_uuid, device), "identify the GPU");
}

CUcontext context_for(const Call& call, const Allocation& in, const Allocation& out, int ranks) {
  auto* const stream = static_cast<CUstream>(call.stream);
  CUcontext context = nullptr;
  if (stream != nullptr) driver().cuStreamGetCtx(stream, &context);
  for (const Allocation* allocation : {&in, &out}) {
    if (context == nullptr && allocation->kind == MemoryKind::device) context = allocation->context;
  }
  if (context == nullptr) driver().cuCtxGetCurrent(&context);
  if (context == nullptr) context = in.context != nullptr ? in.context : out.context;
  if (context == nullptr) {
    fail(UNISONO_INVALID_ARGUMENT,
         "neither the stream, the buffers nor this thread has a CUDA context. Call cudaSetDevice first.");
  }

  const ContextScope scope(context);
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), "get the context's GPU");
  validate_buffer("input", in, call.block_bytes() * block_count(info(call.collective).in, ranks), device);
  validate_buffer("output", out, call.block_bytes() * block_count(info(call.collective).out, ranks), device);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != nullptr) check(driver().cuStreamIsCapturing(stream, &capture), "use the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
    fail(UNISONO_UNSUPPORTED, "the call cannot be captured in a CUDA graph");
  return context;
}

}  // namespace unisono::impl
