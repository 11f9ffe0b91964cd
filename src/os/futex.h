// Sleeping on a word of memory that other processes may share.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

#include "base/time.h"

namespace unisono::impl {

inline timespec to_timespec(Seconds time) {
  const auto count = std::chrono::duration_cast<std::chrono::nanoseconds>(std::clamp<Seconds>(time, 0s, 24h)).count();
  return {.tv_sec = count / std::nano::den, .tv_nsec = count % std::nano::den};
}

// Returns at once unless `word` holds `expected`, and may return early.
inline void futex_wait(const std::atomic<uint32_t>& word, uint32_t expected, Seconds timeout) {
  const timespec limit = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, &limit, nullptr, 0);
}

inline void futex_wake(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace unisono::impl
