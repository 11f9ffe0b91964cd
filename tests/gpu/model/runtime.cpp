// As much of CUDA's runtime as the tests use.

#include <cuda_runtime_api.h>

#include <future>

#include "gpu/model/memory.h"

using namespace unisono::gpu_model;

namespace {

cudaError_t start() {
  if (current_context() == nullptr) cuCtxSetCurrent(primary_context());
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, google-runtime-int)

const char* cudaGetErrorString(cudaError_t result) {
  return result == cudaErrorLaunchFailure ? "the context has failed" : "an error of the model";
}
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaSetDevice(int /*device*/) { return start(); }
cudaError_t cudaDeviceSynchronize() { return cudaError_t(synchronize_device()); }
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return start(), *memory = allocate(bytes, Kind::plain), cudaSuccess;
}
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t /*stream*/) {
  return *memory = allocate(bytes, Kind::pool), cudaSuccess;
}
cudaError_t cudaMallocManaged(void** memory, size_t bytes, unsigned /*flags*/) {
  return *memory = allocate(bytes, Kind::managed), cudaSuccess;
}
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return *memory = allocate(bytes, Kind::pinned), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return memory == nullptr ? start() : cudaError_t(cuMemFree(CUdeviceptr(memory))); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

// It counts only this process's, and so is right on the rank that maps the others'.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = size_t{1} << 40;
  return *free = *total - mapped_bytes(), cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return start(), cudaError_t(cuMemcpy(CUdeviceptr(to), CUdeviceptr(from), bytes));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return cudaError_t(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return start(), cudaError_t(cuStreamCreate(stream, flags));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaError_t(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaError_t(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return cudaError_t(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return cudaError_t(cuStreamBeginCapture(stream, {}));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return cudaError_t(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long flags) {
  return cudaError_t(cuGraphInstantiateWithFlags(ready, graph, flags));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return cudaError_t(cuGraphLaunch(graph, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaError_t(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaError_t(cuGraphExecDestroy(graph)); }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  enqueue(stream, {[=, call = std::shared_future<void>()]() mutable {
            if (!call.valid()) call = std::async(std::launch::async, function, data);
            return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
          }});
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, google-runtime-int)
