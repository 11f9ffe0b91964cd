#pragma once

#include <chrono>

namespace unisono::impl {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;  // Holds infinity, which stands for "never".
using namespace std::chrono_literals;

class Stopwatch {
 public:
  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start_; }

 private:
  Clock::time_point start_ = Clock::now();
};

// A wait this long gets a warning, so that someone who watches learns the culprit well before the error.
inline Seconds warning_delay(Seconds timeout) { return std::min<Seconds>(timeout / 2, 60s); }

}  // namespace unisono::impl
