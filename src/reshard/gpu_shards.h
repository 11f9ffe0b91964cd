#pragma once

#include "comm/device_sharing.h"
#include "reshard/planner.h"

namespace unisono::impl {

// The GPU's part in one rank's plan. What a rank wants from another on its GPU it reads from that one's array, all in
// one kernel.
class GpuShards {
 public:
  // Throws if one of them, or the stream, cannot be used.
  void admit(const Roster& roster, std::span<const unisono_shard> shards, void* stream);
  // Null unless some shard is on the GPU.
  [[nodiscard]] Device* device() const { return copier_ ? device_.get() : nullptr; }
  [[nodiscard]] StridedCopier* copier() const { return copier_.get(); }

  // Collective. If some rank's memory cannot be mapped, it marks those claims and returns false: plan again.
  bool bind(const CompositeCall& call, const DeviceSharing& sharing, std::span<const DirectCopy> direct,
            const OwnShards& own, Tensors& tensors);

  // Until the stream has finished with the arrays. Null is the legacy stream, if any of them is on the GPU.
  void follow(const CompositeCall& call, void* stream) const;

 private:
  std::unique_ptr<Device> device_;
  std::unique_ptr<StridedCopier> copier_;
};

}  // namespace unisono::impl
