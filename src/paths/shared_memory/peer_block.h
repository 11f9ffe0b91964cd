#pragma once

#include <vector>

#include "membership/membership.h"
#include "memory/region.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// What others need to reach a rank's buffer. It fits into a note.
struct BufferKeys {
  static BufferKeys of(const void* buffer);
  [[nodiscard]] bool is_in_heap() const { return heap_base != 0; }

  uintptr_t heap_base;
  Region::Handle heap;
  uintptr_t identity;  // The address of the process's.
};
static_assert(sizeof(BufferKeys) <= Post::kNoteBytes);

// A block in another rank's buffer, for copying to or from it without a slot in between: by pointer if it is in this
// process or in a heap, and otherwise through the kernel.
class PeerBlock {
 public:
  explicit PeerBlock(const Membership& membership) : membership_(membership) {}

  // Whether the kernel has not refused that rank's memory so far.
  [[nodiscard]] bool may_ask_kernel(int rank) const { return peers_.empty() || !peers_[rank].is_refused; }

  // Returns whether the block can be reached. The address is the owner's.
  bool open(int rank, const BufferKeys& keys, uintptr_t address, size_t bytes, bool through_kernel_too);
  [[nodiscard]] std::byte* pointer() const { return pointer_; }

  // These two are for a block without a pointer, and need a Loan. They return false for memory that the kernel does not
  // copy, such as a device's.
  [[nodiscard]] bool read(size_t offset, std::span<std::byte> to) const;
  [[nodiscard]] bool write(size_t offset, std::span<const std::byte> from) const;

 private:
  struct Access {
    std::shared_ptr<const Region> heap;
    bool heap_was_tried = false;
    bool is_refused = false;
  };

  const Membership& membership_;
  std::vector<Access> peers_;
  std::byte* pointer_ = nullptr;
  int64_t pid_ = 0;
  uintptr_t address_ = 0;
};

}  // namespace unisono::impl
