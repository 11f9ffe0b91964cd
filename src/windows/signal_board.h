#pragma once

#include <atomic>

#include "memory/region.h"

namespace unisono::impl {

// What one rank, the origin, has to do with the window of another, the target.
struct PairState {
  // Set by the target when it destroys its window. Both sides change the word in one step, so either the origin sees
  // this and keeps off, or the target sees the origin and waits.
  static constexpr uint32_t kClosed = 1U << 31;

  [[nodiscard]] bool is_closed() const { return (users.load(std::memory_order_acquire) & kClosed) != 0; }

  // Two lines each, since processors fetch them in pairs.
  alignas(2 * kCacheLine) std::atomic<uint64_t> signals;
  alignas(2 * kCacheLine) std::atomic<uint32_t> users;  // The origin's threads that are copying.
};

// A PairState for each ordered pair of a host's ranks. It is a region of its own, and so outlives any one rank's
// window.
class SignalBoard {
 public:
  static constexpr uint32_t kGibibytes = 1;  // Of addresses. Enough for the most ranks that a host can have.

  SignalBoard() = default;
  SignalBoard(std::shared_ptr<const Region> region, int local_ranks)
      : region_(std::move(region)), local_ranks_(local_ranks) {}

  explicit operator bool() const { return region_ != nullptr; }
  [[nodiscard]] PairState& pair(int local_origin, int local_target) const {
    return reinterpret_cast<PairState*>(region_->base())[local_target * local_ranks_ + local_origin];
  }

 private:
  std::shared_ptr<const Region> region_;
  int local_ranks_ = 0;
};

}  // namespace unisono::impl
