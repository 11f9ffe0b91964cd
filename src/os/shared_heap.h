#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "os/shared_mapping.h"

namespace unisono::impl {

// Memory that other processes can map. It is one sparse file for the whole process, so a peer maps it once, and freeing
// punches a hole, which returns the pages no matter who has them mapped.
class SharedHeap {
 public:
  // What another process of this user needs to map it.
  struct Label {
    int32_t descriptor;
    uint32_t gibibytes;
    uint64_t inode;
  };

  static std::byte* allocate(size_t bytes);
  static void free(std::byte* memory);
  // For the library's own use: a limit on addresses or file sizes can deny it a heap.
  static Pages allocate_or_keep_private(size_t bytes);

  // This process's heap, if `pointer` lies in it.
  static const SharedHeap* holding(const void* pointer) {
    const SharedHeap* const heap = current.load(std::memory_order_acquire);
    return heap != nullptr && heap->holds(pointer) ? heap : nullptr;
  }

  // Null if the system forbids it, or hides that process.
  static Pages map(int64_t pid, const Label& label);

  [[nodiscard]] const Label& label() const { return label_; }
  [[nodiscard]] std::byte* base() const { return pages_.get(); }

 private:
  SharedHeap();
  [[nodiscard]] bool holds(const void* pointer) const {
    return uintptr_t(pointer) - uintptr_t(base()) < size_t{label_.gibibytes} << 30;
  }
  size_t take(size_t bytes, size_t alignment);
  void give_back(size_t offset);

  static inline std::atomic<SharedHeap*> current = nullptr;

  Descriptor file_;
  Label label_{};
  Pages pages_;
  std::mutex mutex_;
  std::map<size_t, size_t> taken_;  // Both map an offset to a length.
  std::map<size_t, size_t> gaps_;
};

}  // namespace unisono::impl
