#pragma once

#include "transport/bond.h"

namespace unisono::impl {

// How many connections a link gets. Clouds cap each flow, and a long way starves one; but on any other link more of
// them only get in each other's way. So while data waits for the network more are tried, and they stay only if the
// rate rises. The rate also rises if they only crowd out the process's other lines, so those count as connections.
class Widening {
 public:
  static constexpr int kMostCopies = 16;

  [[nodiscard]] int copies() const { return tried_; }

  // Every tenth of a second or so. `busy_lines` are those of the process that are moving much data.
  void sample(Seconds now, const Bond::Totals& totals, int busy_lines) {
    const uint64_t moved = totals.moved - totals_.moved;
    const bool is_pressed = moved >= 128 * kKiB && 4 * (totals.pressed - totals_.pressed) >= moved;
    const double rate = double(moved) / (now - sampled_).count();
    totals_ = totals;
    sampled_ = now;
    // The first sample of a burst, or after a change, covers only a part of it.
    const bool is_whole = std::exchange(is_steady_, is_pressed);
    if (!is_pressed || !is_whole || now < next_trial_) return;
    best_ = std::max(best_, rate);
    if (++samples_ < 2) return;
    decide(now, std::exchange(best_, 0), busy_lines);
    samples_ = 0;
    is_steady_ = false;
  }

 private:
  void decide(Seconds now, double rate, int busy_lines) {
    constexpr int kFirstStep = 4;
    constexpr double kLeastGain = 1.12;
    // Beyond it, the thread that moves the data is the limit, and more sockets give that more to do.
    constexpr double kHighestRateToWiden = 2e9;
    if (tried_ != kept_ && rate < kLeastGain * kept_rate_) {
      tried_ = kept_;
      next_trial_ = now + pause_;
      pause_ = std::min<Seconds>(4 * pause_, 5min);
      return;
    }
    kept_ = tried_;
    kept_rate_ = rate;
    const int next = kept_ == 1 ? kFirstStep : 2 * kept_;
    if (rate < kHighestRateToWiden && busy_lines < kFirstStep && next * std::max(1, busy_lines) <= kMostCopies)
      tried_ = next;
  }

  int kept_ = 1;
  int tried_ = 1;
  double kept_rate_ = 0;
  Seconds next_trial_{};
  Seconds pause_ = 2s;

  Bond::Totals totals_;
  Seconds sampled_{};
  bool is_steady_ = false;
  int samples_ = 0;
  double best_ = 0;
};

}  // namespace unisono::impl
