#pragma once

#include <mutex>

#include "base/time.h"
#include "cuda/memory/virtual_memory.h"

namespace unisono::impl {

// Stands in for buffers that another rank cannot reach. That rank has enqueued its part without knowing of it, so it
// must hold the whole buffer. Any thread may use it.
class Bounce {
 public:
  // For work that follows the last on its stream.
  std::shared_ptr<ExportableMemory> take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (!memory_ || memory_->bytes() < bytes) {
      memory_.reset();
      memory_ = std::make_shared<ExportableMemory>(bytes);
    }
    since_use_ = {};
    return memory_;
  }

  // Gives the memory back once it has been idle for a while.
  void trim() {
    const std::scoped_lock lock(mutex_);
    if (memory_.use_count() > 1) since_use_ = {};
    if (since_use_.elapsed() > 1s) memory_.reset();
  }

  [[nodiscard]] size_t bytes() {
    const std::scoped_lock lock(mutex_);
    return memory_ ? memory_->bytes() : 0;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<ExportableMemory> memory_;
  Stopwatch since_use_;
};

}  // namespace unisono::impl
