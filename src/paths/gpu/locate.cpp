// Where a call's buffers and stream live.

#include "paths/gpu/locate.h"

#include "engine/geometry.h"
#include "paths/gpu/gpu.h"

namespace unisono::impl {
namespace {

size_t extent_in_bytes(const Geometry& geometry, Buffer buffer, size_t element) {
  size_t end = 0;
  for (int block = 0; block < geometry.block_count(buffer); ++block) {
    const Geometry::Place place = geometry.of({.buffer = buffer, .block = block});
    if (place.items != 0) end = std::max(end, place.offset + place.items * element);
  }
  return end;
}

}  // namespace

void require_cuda() {
  if (!cuda_is_loaded())
    fail(UNISONO_INVALID_ARGUMENT, "the options ask for the GPU, but this program has not started CUDA");
}

void validate_buffer(const char* name, const Allocation& allocation, size_t bytes, CUdevice device) {
  if (allocation.kind == MemoryKind::device && allocation.device != device) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} is on GPU {}, but the call runs on GPU {}", name, allocation.device, device);
  }
  // Only plain allocations have a known end: a virtual-memory range may go on in another mapping.
  const size_t room = allocation.base + allocation.bytes - allocation.address;
  if (allocation.exportable && bytes > room) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} needs {} bytes, but its allocation ends after {}", name, bytes, room);
  }
}

CUcontext context_for(CUstream stream, const Allocation& in, const Allocation& out) {
  CUcontext context = nullptr;
  if (stream != nullptr) driver().cuStreamGetCtx(stream, &context);
  for (const Allocation* allocation : {&in, &out}) {
    if (context == nullptr && allocation->kind == MemoryKind::device) context = allocation->context;
  }
  if (context == nullptr) driver().cuCtxGetCurrent(&context);
  if (context == nullptr) context = in.context != nullptr ? in.context : out.context;
  if (context != nullptr) return context;
  fail(UNISONO_INVALID_ARGUMENT,
       "neither the stream, the buffers nor this thread has a CUDA context. Call cudaSetDevice first.");
}

bool is_gpu_memory(const void* pointer) { return find_allocation(pointer).is_on_device(); }

void locate(Call& call, int ranks) {
  require_cuda();
  Geometry geometry;
  geometry.prepare(call, ranks, 1, call.element_size());
  const size_t in_bytes = extent_in_bytes(geometry, Buffer::input, call.element_size());
  const size_t out_bytes = extent_in_bytes(geometry, Buffer::output, call.element_size());
  const Allocation in = in_bytes != 0 ? find_allocation(call.in) : Allocation{};
  const Allocation out = out_bytes != 0 ? find_allocation(call.out) : Allocation{};
  auto* const stream = static_cast<CUstream>(call.stream);
  call.residence = {.context = context_for(stream, in, out),
                    .extents = {in_bytes, out_bytes},
                    .in_on_device = in.is_on_device(),
                    .out_on_device = out.is_on_device(),
                    .reachable = (in_bytes == 0 || in.kind != MemoryKind::pageable) &&
                                 (out_bytes == 0 || out.kind != MemoryKind::pageable)};

  const ContextScope scope(call.residence.context);
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), "get the context's GPU");
  validate_buffer("input", in, in_bytes, device);
  validate_buffer("output", out, out_bytes, device);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != nullptr) check(driver().cuStreamIsCapturing(stream, &capture), "use the stream");
  call.placement = capture == CU_STREAM_CAPTURE_STATUS_NONE ? Placement::cuda : Placement::cuda_graph;
}

void note_thread_stream(Call& call) {
  if (call.stream != CU_STREAM_PER_THREAD) return;
  if (call.placement == Placement::cuda_graph) {
    fail(UNISONO_UNSUPPORTED, "groups and messages cannot be captured on cudaStreamPerThread. Use another stream.");
  }
  call.residence.follows_thread = true;
}

void detach_from_thread(Call& call) {
  note_thread_stream(call);
  if (call.stream != CU_STREAM_PER_THREAD) return;
  const ContextScope scope(call.residence.context);
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "wait for this thread's stream");
  call.stream = nullptr;
}

}  // namespace unisono::impl
