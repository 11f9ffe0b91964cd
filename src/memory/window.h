#pragma once

#include <bit>
#include <vector>

#include "memory/region.h"

namespace unisono::impl {

// A region on each rank of a host, as this process addresses them. Ranks name places in it by offset, since each maps
// the regions elsewhere. Until a rank's region is attached, its offsets are plain addresses, as they are among threads.
class Window {
 public:
  explicit Window(int ranks) : bases_(ranks) {}

  // This process's own region, which outlives the window.
  void attach(int rank, const Region& region) { bases_[rank] = uintptr_t(region.base()); }
  void attach(int rank, std::shared_ptr<const Region> imported) {
    attach(rank, *imported_.emplace_back(std::move(imported)));
  }

  [[nodiscard]] uintptr_t offset_of(int rank, const void* pointer) const { return uintptr_t(pointer) - bases_[rank]; }
  [[nodiscard]] std::byte* at(int rank, uintptr_t offset) const {
    return std::bit_cast<std::byte*>(bases_[rank] + offset);
  }

 private:
  std::vector<uintptr_t> bases_;
  std::vector<std::shared_ptr<const Region>> imported_;
};

}  // namespace unisono::impl
