#pragma once

#include <functional>
#include <list>
#include <shared_mutex>

namespace unisono::impl {

// Freeing, unpinning and closing an IPC handle wait for all streams of the context, and meanwhile no thread can launch
// anything. A stream that waits for a peer may well wait for such a launch. So whoever makes streams wait has one of
// these, and what can be freed later is freed while none of them has any. Any thread may use it.
class WaitingStreams {
 public:
  explicit WaitingStreams(std::function<bool()> has_any);
  WaitingStreams(const WaitingStreams&) = delete;
  WaitingStreams& operator=(const WaitingStreams&) = delete;
  ~WaitingStreams();

  // To be held while `has_any` turns true, which it must before the wait is enqueued.
  [[nodiscard]] static std::shared_lock<std::shared_mutex> hold_off_freeing();
  static void if_there_are_none(const std::function<void()>& free);

 private:
  std::list<std::function<bool()>>::iterator place_;
};

}  // namespace unisono::impl
