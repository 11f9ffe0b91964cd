#pragma once

#include <thread>

#include "control/health.h"

namespace unisono::impl {

// Held while a rank uses the buffers or streams of other ranks. A rank that fails must not return to
// its caller while that goes on. Borrower and lender each write their flag and then read the other's, so either the
// borrower sees the failure and keeps off, or the lender sees the borrower and waits.
class Loan {
 public:
  explicit Loan(const Health& health) : flag_(health.own().using_peer_buffers) {
    flag_ = 1;
    if (!health.failed()) return;
    flag_ = 0;
    throw health.failure();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { flag_.store(0, std::memory_order_release); }

  // Call after the failure is reported. A borrower waits for nobody, so this ends, unless it is in another process that
  // has been stopped.
  static void wait_for_return(const Health& health) {
    constexpr Seconds kLongestLoan = 2s;
    const Roster& roster = health.roster();
    const Stopwatch stopwatch;
    for (int seat = 0; seat < int(roster.neighbours.size()); ++seat) {
      const bool is_here = roster.members[roster.neighbours[seat]].process == roster.members[roster.rank].process;
      while (health.seat(seat).using_peer_buffers != 0 &&
             (is_here || (!health.is_dead(seat) && stopwatch.elapsed() < kLongestLoan))) {
        std::this_thread::yield();
      }
    }
  }

 private:
  std::atomic<uint32_t>& flag_;
};

}  // namespace unisono::impl
