// CUDA does not survive a fork, so the test program itself never starts it: all GPU work happens in children.
#pragma once

#include <cuda_runtime_api.h>

#include "support/conformance.h"

namespace unisono::testing {

void check(cudaError_t result);

class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override;
};

enum class Allocator { plain, pool, managed, pinned };
enum class Ordering { own_stream, legacy_stream, per_thread_stream, blocking };

class GpuBuffers final : public Buffers {
 public:
  explicit GpuBuffers(Allocator allocator = Allocator::plain, Ordering ordering = Ordering::own_stream);

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) override;
  void synchronize() override;
  unisono_options options() override;
  [[nodiscard]] int kinds() const override { return kBasicKinds.size(); }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  std::shared_ptr<float> upload(const std::vector<float>& values);
  std::vector<float> download(const float* values, size_t count);

 private:
  Allocator allocator_;
  Ordering ordering_;
  cudaStream_t stream_ = cudaStreamLegacy;
  std::shared_ptr<CUstream_st> owned_stream_;
};

}  // namespace unisono::testing
