#pragma once

#include <atomic>

#include "memory/region.h"
#include "paths/gpu/flag_page.h"

namespace unisono::impl {

// What one rank, the origin, has to do with the window of another, the target.
struct PairState {
  // Set by the target when it destroys its window. Both sides change the word in one step, so either the origin sees
  // this and keeps off, or the target sees the origin and waits.
  static constexpr uint32_t kClosed = 1U << 31;

  [[nodiscard]] bool is_closed() const { return (users.load(std::memory_order_acquire) & kClosed) != 0; }

  // A failure releases the streams that wait for signals, as it does with a Counter.
  [[nodiscard]] uint64_t signal_count() const {
    return signals.load(std::memory_order_acquire) & ~(uint64_t{Counter::kReleased} << 32);
  }
  // Once it is closed. The origin sets `last_copy` while it is a user, so that is read second.
  [[nodiscard]] bool is_left_alone() const { return users == kClosed && steps_done.lets_pass(last_copy); }

  // Two lines each, since processors fetch them in pairs.
  alignas(2 * kCacheLine) std::atomic<uint64_t> signals;
  alignas(2 * kCacheLine) std::atomic<uint32_t> users;  // The origin's threads that are copying.
  Counter steps_done;                                   // By the origin's streams,
  std::atomic<uint64_t> last_copy;                      // and the last of those steps that touches the window.
};

// Held while a thread copies to or from a peer's memory, or enqueues that. The memory stays meanwhile.
class WindowVisit {
 public:
  explicit WindowVisit(PairState& state) : state_(state), is_admitted_((state.users++ & PairState::kClosed) == 0) {}
  WindowVisit(const WindowVisit&) = delete;
  WindowVisit& operator=(const WindowVisit&) = delete;
  ~WindowVisit() { --state_.users; }

  explicit operator bool() const { return is_admitted_; }

 private:
  PairState& state_;
  bool is_admitted_;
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
  [[nodiscard]] std::span<std::byte> used_pages() const {
    constexpr size_t kLargestPage = 64 * kKiB;
    return {region_->base(), round_up(sizeof(PairState) * local_ranks_ * local_ranks_, kLargestPage)};
  }

 private:
  std::shared_ptr<const Region> region_;
  int local_ranks_ = 0;
};

}  // namespace unisono::impl
