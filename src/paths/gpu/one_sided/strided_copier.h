#pragma once

#include "cuda/kernels/kernels.h"
#include "paths/gpu/one_sided/device.h"
#include "paths/gpu/stream_flags.h"

namespace unisono::impl {

// For the current context.
class CudaStridedCopier final : public StridedCopier {
 public:
  [[nodiscard]] std::byte* staging() const override { return pinned().staging.data(); }
  [[nodiscard]] uint64_t staging_address() const override { return own_->mapped.on_device(pinned().staging); }
  void run(std::span<const StridedCopy> copies) override;

  void keep(std::vector<StridedCopy> copies) override;
  void start_kept() override;
  void finish() override;

 private:
  struct alignas(4096) Pinned {
    std::array<std::byte, kStagingBytes> staging;
    std::array<StridedCopy, 256> table;
  };

  struct Handles {
    Pages pages;
    MappedPages mapped{pages, sizeof(Pinned)};
    std::shared_ptr<const Kernels> kernels = Kernels::of_current_context();
    Stream stream = create_stream();
    DeviceMemory kept{};
  };

  [[nodiscard]] Pinned& pinned() const { return *reinterpret_cast<Pinned*>(own_->pages.get()); }

  CUcontext context_ = ContextIdentity::current().handle;
  std::shared_ptr<Handles> own_ = make_in_context<Handles>(allocate_pages(sizeof(Pinned)));
  size_t kept_count_ = 0;
  uint64_t kept_tiles_ = 0;
};

}  // namespace unisono::impl
