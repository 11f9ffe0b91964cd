#pragma once

#include <mutex>

#include "cuda/driver/driver.h"

namespace unisono::impl {

// Copies short messages from pinned memory by a copy engine, which needs no turn of the process on the GPU. CUDA uses
// one only from 64 KiB on, so a shorter copy goes in a batch with one that fills it up. Any thread may use it.
class RingCopier {
 public:
  static constexpr size_t kLeastForEngine = size_t{64} << 10;

  // `filler` has kLeastForEngine pinned bytes.
  void copy(CUstream stream, CUdeviceptr to, const std::byte* from, size_t bytes, const std::byte* filler);

 private:
  CUresult copy_batch(CUstream stream, CUdeviceptr to, const std::byte* from, size_t bytes,
                      const std::byte* filler) const;

  DeviceMemory sink_ = allocate_device_memory(kLeastForEngine);
  std::mutex detour_mutex_;
  Stream detour_ = create_stream();  // For the legacy stream, which takes no batches.
  Event handover_ = create_event();
};

}  // namespace unisono::impl
