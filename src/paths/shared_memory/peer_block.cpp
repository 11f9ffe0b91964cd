#include "paths/shared_memory/peer_block.h"

#include <bit>

#include "memory/heap.h"
#include "os/process.h"

namespace unisono::impl {

BufferKeys BufferKeys::of(const void* buffer) {
  const auto identity = uintptr_t(&process_identity());
  const Heap* const heap = Heap::holding(buffer);
  if (heap == nullptr) return {0, {}, identity};
  return {uintptr_t(heap->region().base()), heap->region().handle(), identity};
}

bool PeerBlock::open(int rank, const BufferKeys& keys, uintptr_t address, size_t bytes, bool through_kernel_too) {
  pointer_ = membership_.roster.is_in_this_process(rank) ? std::bit_cast<std::byte*>(address) : nullptr;
  if (pointer_ != nullptr) return true;
  const Member& owner = membership_.roster.member(rank);
  peers_.resize(membership_.roster.size());
  Access& peer = peers_[rank];
  if (keys.is_in_heap()) {
    if (!std::exchange(peer.heap_was_tried, true)) {
      peer.heap = membership_.context->regions.find_or_make(owner.process,
                                                            [&] { return Region::import(owner.pid, keys.heap); });
    }
    const uintptr_t offset = address - keys.heap_base;
    if (peer.heap && offset < peer.heap->bytes() && bytes <= peer.heap->bytes() - offset) {
      pointer_ = peer.heap->base() + offset;
      return true;
    }
  }
  if (!through_kernel_too || peer.is_refused) return false;
  // In another pid namespace, or after a death, the number is some other process's.
  uint64_t identity = 0;
  peer.is_refused = !read_process(owner.pid, keys.identity, std::as_writable_bytes(std::span(&identity, 1))) ||
                    identity != owner.process;
  pid_ = owner.pid;
  address_ = address;
  return !peer.is_refused;
}

bool PeerBlock::read(size_t offset, std::span<std::byte> to) const { return read_process(pid_, address_ + offset, to); }

// The kernel takes the target from shared memory, where a lender that fails can empty it. So a rank that is stopped
// just before this, and continued long after, writes nothing. The target is set before the last look at the failure.
bool PeerBlock::write(size_t offset, std::span<const std::byte> from) const {
  RemoteRange& target = membership_.local.own().borrowed;
  target.address = address_ + offset;
  target.bytes = from.size();
  membership_.failure.throw_if_set();
  return write_process(pid_, target, from);
}

}  // namespace unisono::impl
