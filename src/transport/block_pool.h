#pragma once

#include <mutex>
#include <vector>

#include "base/bytes.h"
#include "os/pages.h"

namespace unisono::impl {

// Memory for the segments that a process's connections hold. The block that came back last goes out first, since it
// is still in the cache. Any thread may use it.
class BlockPool {
 public:
  static constexpr size_t kLongestBlock = 260 * kKiB;

  struct GiveBack {
    void operator()(std::byte* block) const;
    BlockPool* pool;  // None for a short block, which is from the heap.
  };
  // It must not outlive the pool.
  using Block = std::unique_ptr<std::byte, GiveBack>;

  Block take(size_t bytes);

 private:
  std::mutex mutex_;
  std::vector<Pages> slabs_;
  std::vector<std::byte*> free_;
  size_t taken_ = 0;
};

}  // namespace unisono::impl
