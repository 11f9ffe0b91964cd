#pragma once

#include <utility>

#include "base/time.h"

namespace unisono::impl {

// Learns whether a thread waits for its nonblocking calls at once. Waking the progress thread for such a call gains
// nothing, and costs more than a short call does; far more if the two share a core.
class WaitingHabit {
 public:
  static WaitingHabit& of_this_thread() {
    thread_local constinit WaitingHabit habit;
    return habit;
  }

  [[nodiscard]] bool is_prompt() const { return prompt_rounds_ >= kRoundsToLearn; }

  // Around every start, test and wait. A wait advances only its own communicator, so turning to another `concern`
  // leaves the open calls alone as much as computing does.
  void enter(const void* concern) {
    const bool is_same = std::exchange(concern_, concern) == concern;
    if (unawaited_ == 0 || (is_same && Clock::now() - left_ < kAtOnce)) return;
    // The calls that are open are forgotten, since one may stay open for good.
    unawaited_ = 0;
    prompt_rounds_ = 0;
  }
  void leave() {
    if (unawaited_ != 0) left_ = Clock::now();
  }

  void count_start() { ++unawaited_; }
  void count_end() {
    if (unawaited_ == 1 && !is_prompt()) ++prompt_rounds_;
    if (unawaited_ != 0) --unawaited_;
  }

 private:
  static constexpr auto kAtOnce = 20us;
  // A round lasts until no call is open. A program that mixes both kinds of round should not lose its overlap.
  static constexpr int kRoundsToLearn = 4;

  const void* concern_ = nullptr;
  Clock::time_point left_;
  size_t unawaited_ = 0;
  int prompt_rounds_ = 0;
};

}  // namespace unisono::impl
