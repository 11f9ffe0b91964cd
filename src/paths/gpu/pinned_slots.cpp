#include "paths/gpu/pinned_slots.h"

#include <bit>

namespace unisono::impl {

PinnedSlots::Slot& PinnedSlots::Slot::operator=(Slot&& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(data_, other.data_);
  std::swap(pages_, other.pages_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

PinnedSlots::Slot::~Slot() {
  if (owner_ == nullptr) return;
  const std::scoped_lock lock(owner_->mutex_);
  owner_->free_[bytes_].emplace_back(data_, pages_);
}

// Pinning takes half a millisecond, so one chunk has room for all that a thread usually runs ahead.
PinnedSlots::Slot PinnedSlots::take(size_t bytes) {
  constexpr size_t kChunkBytes = 256 * kKiB;
  Slot slot;
  slot.bytes_ = std::bit_ceil(std::max(bytes, 2 * kCacheLine));
  const std::scoped_lock lock(mutex_);
  auto& free = free_[slot.bytes_];
  if (free.empty()) {
    const size_t chunk_bytes = std::max(kChunkBytes, slot.bytes_);
    const Pages pages = allocate_pages(chunk_bytes);
    const MappedPages& chunk = chunks_.emplace_back(pages, chunk_bytes);
    for (size_t offset = 0; offset < chunk_bytes; offset += slot.bytes_)
      free.emplace_back(pages.get() + offset, &chunk);
  }
  std::tie(slot.data_, slot.pages_) = free.back();
  free.pop_back();
  slot.owner_ = this;
  return slot;
}

}  // namespace unisono::impl
