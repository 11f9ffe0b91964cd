#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/time.h"
#include "cpu/caches.h"

namespace unisono::impl {

// Whether to fill memory for another core past the cache. That is twice as slow if the readers share the writer's
// cache, and twice as fast if they are on other chiplets. A caller cannot see where its cores are, and they move, so
// both ways are timed anew every so often.
class StreamingTrial {
 public:
  static constexpr size_t kFillsPerTrial = 512;
  static constexpr size_t kSamples = 4;  // Of each way. The best counts, since an interrupt spoils one.
  // The readers then read from memory, which on Zen 3 costs more than a gain of 1.6 saves.
  static constexpr double kLeastGain = 1.75;
  // A few KiB that go past the cache are only on their way when the writer is done, and seem up to three times as fast
  // as a shared cache. Between chiplets they seem five to ten times as fast.
  static constexpr double kLeastGainOfShortFills = 3;

  explicit StreamingTrial(double least_gain = kLeastGain) : least_gain_(least_gain) {}

  // Calls `write(past_the_cache)`, which is to write that many bytes.
  template <class Write>
  void fill(size_t bytes, const Write& write) {
    if (!cache_habits().has_chiplets) return write(false);
    if (is_running()) {
      const Stopwatch stopwatch;
      write(streams());
      record(stopwatch.elapsed(), bytes);
    } else {
      write(streams());
    }
    count_fill();
  }

  [[nodiscard]] bool is_running() const { return fill_ < 2 * kSamples; }
  [[nodiscard]] bool streams() const { return is_running() ? fill_ >= kSamples : least_gain_ * best_[1] < best_[0]; }

  // Before `count_fill`, while the trial is running.
  void record(Seconds time, size_t bytes) {
    const Seconds per_byte = time / bytes;
    Seconds& best = best_[fill_ / kSamples];
    best = fill_ % kSamples == 0 ? per_byte : std::min(best, per_byte);
  }

  void count_fill() { fill_ = (fill_ + 1) % kFillsPerTrial; }

 private:
  double least_gain_;
  size_t fill_ = 0;
  std::array<Seconds, 2> best_{};  // Through the cache, and past it.
};

}  // namespace unisono::impl
