#pragma once

#include "base/time.h"

namespace unisono::impl {

// A launch is cheaper for the GPU once its peers have made their calls, and those that are in step do so within a few
// microseconds. This learns whether waiting for that is worth it.
class PeerHabit {
 public:
  static constexpr auto kLongestSpin = 30us;

  // After a few misses it tries only now and then.
  [[nodiscard]] bool is_prompt() const { return misses_ < 3 || misses_ % 16 == 0; }
  void note(bool were_there) { misses_ = were_there ? 0 : misses_ + 1; }

 private:
  unsigned misses_ = 0;
};

}  // namespace unisono::impl
