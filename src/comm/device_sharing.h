#pragma once

#include <map>

#include "comm/composite_call.h"
#include "paths/gpu/one_sided/device.h"

namespace unisono::impl {

// The steps of a set-up in which ranks on one GPU map each other's buffers.
class DeviceSharing {
 public:
  static constexpr int kNoGpu = -1;

  struct Offer {
    int importer;
    uint64_t key;
    const std::byte* data;
    size_t bytes;
  };
  // By owner and key. What could not be mapped is null.
  using Mapped = std::map<std::pair<int, uint64_t>, std::byte*>;

  // Both are collective, also for a rank that has no device.
  DeviceSharing(const CompositeCall& call, const Communicator& communicator, Device* device);
  [[nodiscard]] Mapped trade(std::span<const Offer> offers) const;

  // For each rank, the lowest that shares its GPU.
  [[nodiscard]] std::span<const int> gpu_of() const { return gpu_of_; }
  [[nodiscard]] bool is_mate(int rank) const { return gpu_of_[rank] != kNoGpu && gpu_of_[rank] == gpu_of_[rank_]; }

 private:
  const CompositeCall& call_;
  int rank_;
  Device* device_;
  std::vector<int> gpu_of_;
};

}  // namespace unisono::impl
