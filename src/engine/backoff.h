#pragma once

#include <optional>

#include "control/health.h"

namespace unisono::impl {

// What a waiter does between two polls: spin, then yield, then sleep until its doorbell rings.
class Backoff {
 public:
  // A thread of the library neither spins nor runs the program's hook.
  explicit Backoff(const Health& health, bool is_callers_thread = true)
      : health_(health),
        hook_(is_callers_thread ? health.idle_hook() : IdleHook{}),
        spins_allowed_(is_callers_thread && !health.roster().crowded ? kSpins : 0) {}

  void reset() {
    polls_ = 0;
    stalled_.reset();
    drowsy_ = false;
  }

  // Returns whether the wait is long enough to be worth looking into.
  bool pause() {
    if (polls_ >= spins_allowed_) return rest();
    ++polls_;
    relax();
    return false;
  }

  [[nodiscard]] Seconds stalled() const { return stalled_ ? stalled_->elapsed() : Seconds{}; }

 private:
  static constexpr int kSpins = 1000;

  static void relax();
  bool rest();

  const Health& health_;
  IdleHook hook_;
  int spins_allowed_;
  int polls_ = 0;
  std::optional<Stopwatch> stalled_;
  bool drowsy_ = false;
};

}  // namespace unisono::impl
