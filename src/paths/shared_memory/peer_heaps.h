#pragma once

#include <bit>
#include <map>

#include "engine/kernel_copies.h"
#include "memory/heap.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// What others need to reach a rank's buffer, by pointer or through the kernel.
struct BufferKeys {
  explicit BufferKeys(const void* buffer) {
    const Heap* const holder = Heap::holding(buffer);
    if (holder == nullptr) return;
    heap_base = uintptr_t(holder->region().base());
    heap = holder->region().handle();
  }
  [[nodiscard]] bool is_in_heap() const { return heap_base != 0; }

  uintptr_t heap_base = 0;
  Region::Handle heap{};
  uintptr_t process = KernelCopies::key();
};
static_assert(sizeof(BufferKeys) <= sizeof(Aside::keys));

// The process imports each heap once, for all its communicators. Null where the system forbids it.
inline std::shared_ptr<const Region> import_heap(const Membership& membership, int rank, const Region::Handle& heap) {
  const Member& owner = membership.roster.member(rank);
  return membership.context->regions.find_or_make(owner.process, [&] { return Region::import(owner.pid, heap); });
}

// The heaps of single other ranks, for calls in which only two ranks need to reach each other.
class PeerHeaps {
 public:
  explicit PeerHeaps(const Membership& membership) : membership_(membership) {}

  // Where this process has what its owner has at `address`, or null.
  std::byte* find(int rank, const BufferKeys& keys, uintptr_t address, size_t bytes) {
    if (membership_.roster.is_in_this_process(rank)) return std::bit_cast<std::byte*>(address);
    if (!keys.is_in_heap()) return nullptr;
    const auto [entry, is_new] = heaps_.try_emplace(rank);
    std::shared_ptr<const Region>& heap = entry->second;
    if (is_new) heap = import_heap(membership_, rank, keys.heap);
    const uintptr_t offset = address - keys.heap_base;
    return heap && offset < heap->bytes() && bytes <= heap->bytes() - offset ? heap->base() + offset : nullptr;
  }

 private:
  const Membership& membership_;
  std::map<int, std::shared_ptr<const Region>> heaps_;  // Null where the system forbids it.
};

}  // namespace unisono::impl
