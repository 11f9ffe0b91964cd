#include "transport/block_pool.h"

namespace unisono::impl {

void BlockPool::GiveBack::operator()(std::byte* block) const {
  if (pool == nullptr) return ::operator delete(block);
  const std::scoped_lock lock(pool->mutex_);
  pool->free_.push_back(block);
}

BlockPool::Block BlockPool::take(size_t bytes) {
  constexpr size_t kLongestFromHeap = 68 * kKiB;
  constexpr size_t kBlocksInSlab = 31;
  if (bytes <= kLongestFromHeap) return {static_cast<std::byte*>(::operator new(bytes)), {nullptr}};
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) {
    free_.reserve((slabs_.size() + 1) * kBlocksInSlab);  // So that giving back cannot fail.
    std::byte* const slab = slabs_.emplace_back(allocate_pages(kBlocksInSlab * kLongestBlock)).get();
    for (size_t index = kBlocksInSlab; index-- > 0;) free_.push_back(slab + index * kLongestBlock);
  }
  // How many blocks are out at once is up to timing. A process that sends much touches them all early, so that its
  // memory does not creep up over hours.
  if (++taken_ == 2 * kBlocksInSlab) {
    for (std::byte* const block : free_) std::memset(block, 0, kLongestBlock);
  }
  std::byte* const block = free_.back();
  free_.pop_back();
  return {block, {this}};
}

}  // namespace unisono::impl
