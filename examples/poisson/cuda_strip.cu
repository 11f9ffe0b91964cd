#include <stdexcept>

#include "strip.h"

namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 128;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

__device__ size_t first_index() { return size_t{blockIdx.x} * kThreads + threadIdx.x; }

__global__ void laplacian_kernel(const double* in, double* out, size_t width, size_t end) {
  for (size_t i = width + first_index(); i < end; i += kBlocks * kThreads) {
    const double beside = (i % width > 0 ? in[i - 1] : 0) + (i % width + 1 < width ? in[i + 1] : 0);
    out[i] = 4 * in[i] - beside - in[i - width] - in[i + width];
  }
}

// Each block leaves one sum. A null `b` stands for ones. There are no atomics, so every run gives the same bits.
__global__ void dot_kernel(const double* a, const double* b, size_t count, double* sums) {
  __shared__ double partial[kThreads];
  double sum = 0;
  for (size_t i = first_index(); i < count; i += gridDim.x * kThreads) sum += a[i] * (b != nullptr ? b[i] : 1);
  partial[threadIdx.x] = sum;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

__global__ void add_scaled_kernel(double* out, const double* a, double sign, const double* numerator,
                                  const double* denominator, const double* b, size_t begin, size_t end) {
  const double scale = *denominator == 0 ? 0 : sign * *numerator / *denominator;
  for (size_t i = begin + first_index(); i < end; i += kBlocks * kThreads) out[i] = a[i] + scale * b[i];
}

class CudaStrip final : public Strip {
 public:
  explicit CudaStrip(Shape shape) : width_(shape.width), end_(width_ + shape.inner()) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream, cudaStreamDestroy);
    block_sums_ = allocate(kBlocks);
  }

  void* stream() const override { return stream_.get(); }

  double* allocate(size_t count) override {
    double* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(double)));
    memory_.emplace_back(memory, cudaFree);
    check(cudaMemsetAsync(memory, 0, count * sizeof(double), stream_.get()));
    return memory;
  }

  void copy(double* to, const double* from, size_t count) override {
    check(cudaMemcpyAsync(to, from, count * sizeof(double), cudaMemcpyDefault, stream_.get()));
  }

  void synchronize() override {
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream_.get()));
  }

  void apply_laplacian(const double* in, double* out) override {
    laplacian_kernel<<<kBlocks, kThreads, 0, stream_.get()>>>(in, out, width_, end_);
  }

  void dot(const double* a, const double* b, double* result) override {
    dot_kernel<<<kBlocks, kThreads, 0, stream_.get()>>>(a + width_, b + width_, end_ - width_, block_sums_);
    dot_kernel<<<1, kThreads, 0, stream_.get()>>>(block_sums_, nullptr, kBlocks, result);
  }

  void add_scaled(double* out, const double* a, double sign, const double* numerator, const double* denominator,
                  const double* b) override {
    add_scaled_kernel<<<kBlocks, kThreads, 0, stream_.get()>>>(out, a, sign, numerator, denominator, b, width_, end_);
  }

 private:
  size_t width_;
  size_t end_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<std::shared_ptr<double>> memory_;
  double* block_sums_;
};

}  // namespace

std::unique_ptr<Strip> make_cuda_strip(Shape shape) { return std::make_unique<CudaStrip>(shape); }
