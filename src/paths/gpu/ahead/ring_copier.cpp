#include "paths/gpu/ahead/ring_copier.h"

#include <array>

namespace unisono::impl {

// Batches came with CUDA 12.8, and got their present form in 13.
CUresult RingCopier::copy_batch([[maybe_unused]] CUstream stream, [[maybe_unused]] CUdeviceptr to,
                                [[maybe_unused]] const std::byte* from, [[maybe_unused]] size_t bytes,
                                [[maybe_unused]] const std::byte* filler) const {
#if CUDA_VERSION >= 13000
  std::array targets{to, address_of(sink_.get())};
  std::array sources{address_of(from), address_of(filler)};
  std::array lengths{bytes, kLeastForEngine};
  CUmemcpyAttributes attributes{.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
  size_t first = 0;
  return driver().cuMemcpyBatchAsync(targets.data(), sources.data(), lengths.data(), 2, &attributes, &first, 1, stream);
#else
  return CUDA_ERROR_NOT_SUPPORTED;
#endif
}

void RingCopier::copy(CUstream stream, CUdeviceptr to, const std::byte* from, size_t bytes, const std::byte* filler) {
  const auto copy_on_stream = [&](CUstream own) {
    if (bytes < kLeastForEngine && copy_batch(own, to, from, bytes, filler) == CUDA_SUCCESS) return;
    check(driver().cuMemcpyHtoDAsync(to, from, bytes, own), "enqueue a copy");
  };
  if (stream != CU_STREAM_LEGACY) return copy_on_stream(stream);
  const std::scoped_lock lock(detour_mutex_);
  record(handover_.get(), stream);
  wait_on(detour_.get(), handover_.get());
  copy_on_stream(detour_.get());
  record(handover_.get(), detour_.get());
  wait_on(stream, handover_.get());
}

}  // namespace unisono::impl
