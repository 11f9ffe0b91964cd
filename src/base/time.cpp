#include "base/time.h"

#include <atomic>

namespace unisono::impl {

// It takes no lock, so that a fork cannot leave one held. The gap is deducted before the reading that ends it is
// stored; so of the threads that wake together, none sees the time jump.
Seconds running_time() {
  constexpr auto kLongestGap = std::chrono::duration_cast<Clock::duration>(3 * kLongestBlindWait);
  static std::atomic<Clock::duration> lost{};
  static std::atomic<Clock::duration> latest{};
  for (;;) {
    Clock::duration deducted = lost;
    const Clock::duration now = Clock::now().time_since_epoch() - deducted;
    Clock::duration seen = latest;
    if (now - seen > kLongestGap) {
      // Half the limit is kept, so that the next reading is well within it.
      lost.compare_exchange_strong(deducted, deducted + (now - seen) - kLongestGap / 2);
      continue;
    }
    // Rare stores keep the line shared among threads that wait side by side.
    if (now - seen > 1ms) latest.compare_exchange_strong(seen, now);
    return now;
  }
}

}  // namespace unisono::impl
