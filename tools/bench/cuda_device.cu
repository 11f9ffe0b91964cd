#include <stdexcept>

#include "bench/device.h"

namespace unisono::tools {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(std::string("unisono: CUDA: ") + cudaGetErrorString(result));
}

__global__ void touch(unsigned char* input, size_t bytes) {
  if (threadIdx.x < bytes) input[threadIdx.x] ^= 1;
}

class CudaDevice final : public Device {
 public:
  CudaDevice() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    compute(nullptr, 0);  // Loads the kernel while no stream waits.
    synchronize();
  }
  ~CudaDevice() override { cudaStreamDestroy(stream_); }

  std::string name() const override {
    cudaDeviceProp properties;
    int gpu = 0;
    check(cudaGetDevice(&gpu));
    check(cudaGetDeviceProperties(&properties, gpu));
    return properties.name;
  }

  void* stream() const override { return stream_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    std::byte* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return {memory, cudaFree};
  }

  void copy(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  void synchronize() override { check(cudaStreamSynchronize(stream_)); }

  void compute(std::byte* input, size_t bytes) override {
    touch<<<1, 256, 0, stream_>>>(reinterpret_cast<unsigned char*>(input), bytes);
    check(cudaGetLastError());
  }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(int rank) {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));
  return std::make_unique<CudaDevice>();
}

}  // namespace unisono::tools
