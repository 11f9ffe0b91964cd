#pragma once

#include <list>
#include <map>
#include <mutex>

#include "paths/gpu/stream_flags.h"

namespace unisono::impl {

// Small pieces of pinned memory, one for each call in flight. Any thread may use it.
class PinnedSlots {
 public:
  class Slot {
   public:
    Slot() = default;
    Slot(Slot&& other) noexcept { *this = std::move(other); }
    Slot& operator=(Slot&& other) noexcept;
    ~Slot();

    [[nodiscard]] std::byte* data() const { return data_; }
    [[nodiscard]] const MappedPages& pages() const { return *pages_; }

   private:
    friend class PinnedSlots;

    PinnedSlots* owner_ = nullptr;
    std::byte* data_ = nullptr;
    const MappedPages* pages_ = nullptr;
    size_t bytes_ = 0;
  };

  // For the current context. It holds what its last user left.
  Slot take(size_t bytes);

 private:
  std::mutex mutex_;
  std::list<MappedPages> chunks_;
  std::map<size_t, std::vector<std::pair<std::byte*, const MappedPages*>>> free_;  // By size.
};

}  // namespace unisono::impl
