#include "support/gpu.h"

#include <unistd.h>

namespace unisono::testing {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void GpuTest::SetUp() {
  static const bool has_gpu = Child([] {
                                int count = 0;
                                _exit(cudaGetDeviceCount(&count) == cudaSuccess && count > 0 ? 0 : 1);
                              }).wait() == 0;
  if (!has_gpu) GTEST_SKIP() << "this machine has no GPU";
}

GpuBuffers::GpuBuffers(Allocator allocator, Ordering ordering) : allocator_(allocator), ordering_(ordering) {
  check(cudaSetDevice(0));
  if (ordering == Ordering::per_thread_stream) stream_ = cudaStreamPerThread;
  if (ordering != Ordering::own_stream) return;
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  owned_stream_.reset(stream_, cudaStreamDestroy);
}

std::shared_ptr<std::byte> GpuBuffers::allocate(size_t bytes) {
  void* memory = nullptr;
  switch (allocator_) {
    case Allocator::plain: check(cudaMalloc(&memory, bytes)); break;
    case Allocator::pool: check(cudaMallocAsync(&memory, bytes, stream_)); break;
    case Allocator::managed: check(cudaMallocManaged(&memory, bytes)); break;
    case Allocator::pinned: check(cudaMallocHost(&memory, bytes)); break;
  }
  return {static_cast<std::byte*>(memory), allocator_ == Allocator::pinned ? cudaFreeHost : cudaFree};
}

void GpuBuffers::copy(std::byte* to, const std::byte* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
}

void GpuBuffers::synchronize() { check(cudaStreamSynchronize(stream_)); }

unisono_options GpuBuffers::options() {
  return {.size = sizeof(unisono_options), .stream = ordering_ == Ordering::blocking ? nullptr : stream_};
}

std::shared_ptr<float> GpuBuffers::upload(const std::vector<float>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  const std::shared_ptr<std::byte> memory = allocate(bytes.size());
  copy(memory.get(), bytes.data(), bytes.size());
  synchronize();
  return std::reinterpret_pointer_cast<float>(memory);
}

std::vector<float> GpuBuffers::download(const float* values, size_t count) {
  std::vector<float> result(count);
  check(cudaMemcpyAsync(result.data(), values, count * sizeof(float), cudaMemcpyDefault, stream_));
  synchronize();
  return result;
}

}  // namespace unisono::testing
