#pragma once

#include <algorithm>
#include <mutex>

#include "engine/launch.h"

namespace unisono::impl {

// The launches of one rank that are not enqueued yet. Those that use the same thing go in the order in which they were
// made, and so whoever is first has that thing to itself. Any thread may use it.
class LaunchQueue {
 public:
  class Entry : public Launch {
   public:
    explicit Entry(LaunchQueue& queue) : queue_(queue) {}

    [[nodiscard]] bool is_first() const { return comes_first(nullptr); }
    // The direct launches of one request are all planned, and then enqueued, in their order.
    [[nodiscard]] bool may_be_direct() const { return comes_first(request_); }
    // The entry must leave before it is destroyed.
    void enter(const Enqueueing& place) {
      const std::scoped_lock lock(queue_.mutex_);
      request_ = place.levels.get();
      queue_.entries_.push_back(this);
      is_entered_ = true;
    }
    void leave() {
      if (!is_entered_.exchange(false)) return;
      const std::scoped_lock lock(queue_.mutex_);
      queue_.entries_.erase(std::ranges::find(queue_.entries_, this));
    }

    static constexpr int kCollectives = -1;
    std::vector<int> links;  // Ascending numbers for the directions of messages, or else kCollectives.
    // All ranks must launch in one order on the NCCL communicator that they have together.
    std::atomic<bool> may_use_common_nccl = false;

   private:
    [[nodiscard]] bool comes_first(const void* ignored_request) const {
      const std::scoped_lock lock(queue_.mutex_);
      for (const Entry* earlier : queue_.entries_) {
        if (earlier == this) break;
        if ((ignored_request == nullptr || earlier->request_ != ignored_request) && conflicts_with(*earlier))
          return false;
      }
      return true;
    }
    [[nodiscard]] bool conflicts_with(const Entry& other) const {
      return (may_use_common_nccl && other.may_use_common_nccl) ||
             std::ranges::any_of(links, [&](int link) { return std::ranges::binary_search(other.links, link); });
    }

    LaunchQueue& queue_;
    const void* request_ = nullptr;  // Null if it has no other level.
    std::atomic<bool> is_entered_ = false;
  };

  [[nodiscard]] bool empty() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty();
  }

 private:
  std::mutex mutex_;
  std::vector<Entry*> entries_;
};

}  // namespace unisono::impl
