#pragma once

#include "paths/gpu/stream_watch.h"

namespace unisono::impl {

// A stream that waits blocks its hardware queue, and CUDA has few. Single nonblocking messages may be on any number of
// streams, and the one that all wait for must not end up behind them. So only a few links may have one that waits on
// its stream. The others wait in their host halves, until their streams need not. Any thread may use it.
class QueueBudget {
 public:
  explicit QueueBudget(bool has_few_queues) : most_links_(has_few_queues ? 0 : 4) {}

  [[nodiscard]] bool has_room_for(const void* link) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(waits_, [](const auto& entry) {
      const std::shared_ptr<StreamWait> wait = entry.second.lock();
      return !wait || wait->is_over();
    });
    return waits_.contains(link) || waits_.size() < most_links_;
  }

  void note(const void* link, const std::shared_ptr<StreamWait>& wait) {
    const std::scoped_lock lock(mutex_);
    waits_[link] = wait;
  }

 private:
  size_t most_links_;
  std::mutex mutex_;
  std::map<const void*, std::weak_ptr<StreamWait>> waits_;
};

}  // namespace unisono::impl
