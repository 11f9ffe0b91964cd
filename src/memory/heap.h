#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/region.h"

namespace unisono::impl {

// The memory behind unisono_alloc. It is one region for the whole process, so a peer imports it once, and freeing
// punches a hole, which returns the pages no matter who has them mapped.
class Heap {
 public:
  static std::byte* allocate(size_t bytes);
  static void free(std::byte* memory);
  // For the library's own use: a limit on addresses or file sizes can deny it a heap.
  static Pages allocate_or_keep_private(size_t bytes);

  // This process's heap, if `pointer` lies in it.
  static const Heap* holding(const void* pointer) {
    const Heap* const heap = current.load(std::memory_order_acquire);
    return heap != nullptr && heap->region_.holds(pointer) ? heap : nullptr;
  }

  [[nodiscard]] const Region& region() const { return region_; }

 private:
  Heap();
  size_t take(size_t bytes, size_t alignment);
  void give_back(size_t offset);

  static inline std::atomic<Heap*> current = nullptr;

  Region region_;
  std::mutex mutex_;
  std::map<size_t, size_t> taken_;  // Both map an offset to a length.
  std::map<size_t, size_t> gaps_;
};

}  // namespace unisono::impl
