#pragma once

#include <optional>

#include "membership/membership.h"

namespace unisono::impl {

// Naps in proportion to the wait bound the cost of news that rings no bell, such as a GPU's.
inline Seconds nap_after(Seconds stalled) { return std::min<Seconds>(stalled / 24, 100ms); }

// What a caller's thread does between two polls: spin, then yield, then sleep until its doorbell rings.
class Backoff {
 public:
  explicit Backoff(const Membership& membership, bool hears_messages = true)
      : membership_(membership),
        spins_allowed_(membership.roster.crowded ? 0 : kSpins),
        hears_messages_(hears_messages) {}

  void reset() {
    polls_ = 0;
    stalled_.reset();
    drowsy_ = false;
  }

  // Returns whether the wait is long enough to be worth looking into.
  bool pause() { return !spin() && rest(); }

  // Only the first kind of pause. Returns false once it is over.
  bool spin() {
    if (polls_ >= spins_allowed_) return false;
    ++polls_;
    relax();
    return true;
  }

  // Whether the next pause will sleep. The caller then arms its links, and polls once more.
  [[nodiscard]] bool is_drowsy() const { return drowsy_; }
  // The program's hook has aborted the communicator.
  [[nodiscard]] bool was_interrupted() const { return interrupted_; }
  [[nodiscard]] Seconds stalled() const { return stalled_ ? stalled_->elapsed() : Seconds{}; }

 private:
  static constexpr int kSpins = 1000;

  static void relax();
  bool rest();

  const Membership& membership_;
  int spins_allowed_;
  int polls_ = 0;
  std::optional<Stopwatch> stalled_;
  bool hears_messages_;
  bool drowsy_ = false;
  bool interrupted_ = false;
};

}  // namespace unisono::impl
