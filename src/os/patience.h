#pragma once

#include "base/settings.h"
#include "os/descriptor.h"

namespace unisono::impl {

// How a caller's thread waits while it has no communicator yet: for how long, and what may interrupt it.
struct Patience {
  explicit Patience(Seconds limit, IdleHook hook = {}) : timeout(limit), idle(hook) {}
  explicit Patience(const Settings& settings) : Patience(settings.timeout, settings.idle) {}

  // Returns when one of `descriptors` is ready, after `longest`, or earlier. Throws if the hook says so.
  void pause(std::span<pollfd> descriptors, Seconds longest = kLongestBlindWait) const {
    const Seconds length = std::min(longest, kLongestBlindWait);
    if (idle.function == nullptr) return wait_for_any(descriptors, length);
    const Stopwatch stopwatch;
    do {
      if (idle.function(idle.context) != 0) throw Error(UNISONO_ABORTED, kInterruption);
      wait_for_any(descriptors, std::min(length, idle.interval));
    } while (stopwatch.elapsed() < length &&
             std::none_of(descriptors.begin(), descriptors.end(), [](const pollfd& one) { return one.revents != 0; }));
  }
  void pause(pollfd descriptor) const { pause({&descriptor, 1}); }

  // Between two looks at something that has no descriptor. The pauses grow with the wait.
  void pause_after(Seconds waited) const { pause({}, std::max<Seconds>(waited / 8, 200us)); }

  // Of this rank, and not of another that it has heard of.
  static bool is_interruption(const Error& error) { return std::string_view(error.what()) == kInterruption; }

  static constexpr const char* kInterruption = "set-up was interrupted";

  Seconds timeout;
  IdleHook idle;
};

}  // namespace unisono::impl
