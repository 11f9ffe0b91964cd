#pragma once

#include "paths/gpu/stream_watch.h"

namespace unisono::impl {

// A stream that waits blocks its hardware queue, and CUDA has few. Single nonblocking messages may be on any number of
// streams, and the one that all wait for must not end up behind them. So only a few links may have one that waits on
// its stream. The others wait in their host halves, until their streams need not.
//
// When all queues are busy, however briefly, the next stream may get a blocked one. So while any waits, only so many
// streams may have work at all. Any thread may use it.
class QueueBudget {
 public:
  explicit QueueBudget(bool has_few_queues) : most_links_(has_few_queues ? 0 : 4) {}

  [[nodiscard]] bool lets_wait(const void* link, const void* stream) {
    const std::scoped_lock lock(mutex_);
    forget_what_is_over();
    return (links_.contains(link) || links_.size() < most_links_) &&
           (streams_.contains(stream) || streams_.size() + 1 < kMostStreams);
  }

  [[nodiscard]] bool lets_work(const void* stream) {
    const std::scoped_lock lock(mutex_);
    forget_what_is_over();
    return links_.empty() || streams_.contains(stream) || streams_.size() < kMostStreams;
  }

  void note_wait(const void* link, const std::shared_ptr<StreamWait>& wait) {
    const std::scoped_lock lock(mutex_);
    links_[link] = {wait, wait->ended, wait->mark};
  }

  // Until the counter is at the mark, or the wait is gone.
  void note_work(const void* stream, const std::shared_ptr<StreamWait>& wait, const Counter& counter, uint64_t mark) {
    const std::scoped_lock lock(mutex_);
    streams_[stream] = {wait, &counter, mark};
  }

 private:
  // Of CUDA's 8 queues, one is left to the program.
  static constexpr size_t kMostStreams = 7;

  struct Use {
    std::weak_ptr<StreamWait> wait;  // The counter may lie in it.
    const Counter* counter;
    uint64_t mark;
  };

  void forget_what_is_over() {
    const auto is_over = [](const auto& entry) {
      const Use& use = entry.second;
      const std::shared_ptr<StreamWait> wait = use.wait.lock();
      return !wait || use.counter->lets_pass(use.mark);
    };
    std::erase_if(links_, is_over);
    std::erase_if(streams_, is_over);
  }

  size_t most_links_;
  std::mutex mutex_;
  std::map<const void*, Use> links_;
  std::map<const void*, Use> streams_;
};

}  // namespace unisono::impl
