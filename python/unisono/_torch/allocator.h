#pragma once

#include "communicator.h"

namespace unisono::pytorch {

// Host memory that the other ranks of this host map, so that calls copy nothing in between. Making it takes system
// calls, and FSDP2 asks for the same sizes at every step, so blocks are kept for reuse.
class SharedAllocator final : public c10::Allocator {
 public:
  struct Usage {
    size_t allocated = 0;
    size_t cached = 0;
  };

  // Never destroyed, since tensors may outlive everything else.
  static SharedAllocator& of_this_process() {
    static auto* const allocator = new SharedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, at::Device(at::kCPU)};
    const std::scoped_lock lock(mutex_);
    void* memory = nullptr;
    if (const auto block = cache_.extract(bytes)) {
      memory = block.mapped();
      usage_.cached -= bytes;
    } else {
      // Sizes that never come back must not pile up.
      if (usage_.cached > 2 * peak_) free_cache();
      throw_if_failed(unisono_alloc(bytes, &memory));
    }
    sizes_[memory] = bytes;
    usage_.allocated += bytes;
    peak_ = std::max(peak_, usage_.allocated);
    return {memory, memory, give_back, at::Device(at::kCPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return give_back; }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  void empty_cache() {
    const std::scoped_lock lock(mutex_);
    free_cache();
  }

  [[nodiscard]] Usage usage() {
    const std::scoped_lock lock(mutex_);
    return usage_;
  }

 private:
  // A forked child shares these blocks with its parent, and so must not hand them out again.
  SharedAllocator() {
    pthread_atfork([] { of_this_process().mutex_.lock(); }, [] { of_this_process().mutex_.unlock(); },
                   [] {
                     SharedAllocator& self = of_this_process();
                     self.sizes_.clear();
                     self.cache_.clear();
                     self.usage_ = {};
                     self.mutex_.unlock();
                   });
  }

  static void give_back(void* memory) {
    SharedAllocator& self = of_this_process();
    const std::scoped_lock lock(self.mutex_);
    const auto block = self.sizes_.extract(memory);
    if (!block) return;
    self.cache_.emplace(block.mapped(), memory);
    self.usage_.allocated -= block.mapped();
    self.usage_.cached += block.mapped();
  }

  void free_cache() {
    for (const auto& [bytes, memory] : std::exchange(cache_, {})) unisono_free(memory);
    usage_.cached = 0;
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;  // Of the blocks in use.
  std::multimap<size_t, void*> cache_;
  Usage usage_;
  size_t peak_ = 0;
};

}  // namespace unisono::pytorch
