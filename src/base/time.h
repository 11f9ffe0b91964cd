#pragma once

#include <algorithm>
#include <chrono>

namespace unisono::impl {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;  // Holds infinity, which stands for "never".
using namespace std::chrono_literals;

// A clock that stands still while the process does, so that a job which was stopped as a whole does not time out. It
// takes a long gap between two readings for such a time, so whoever waits by it must see to it that some thread reads
// it at least every kLongestBlindWait. The monitor thread does.
Seconds running_time();
inline constexpr Seconds kLongestBlindWait = 50ms;

class Stopwatch {
 public:
  [[nodiscard]] Seconds elapsed() const { return running_time() - start_; }

 private:
  Seconds start_ = running_time();
};

// Before it sleeps, a waiter yields long enough to cover a neighbour's page faults and interrupts. After that a
// wake-up's cost no longer shows.
inline constexpr Seconds kLongestYielding = 1ms;

// A wait this long gets a warning, so that someone who watches learns the culprit well before the error.
inline Seconds warning_delay(Seconds timeout) { return std::min<Seconds>(timeout / 2, 60s); }

}  // namespace unisono::impl
