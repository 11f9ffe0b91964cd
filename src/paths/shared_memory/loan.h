#pragma once

#include "membership/membership.h"

namespace unisono::impl {

// Held while a rank uses the buffers or streams of other ranks. A rank that fails must not return to
// its caller while that goes on. Borrower and lender each write their flag and then read the other's, so either the
// borrower sees the failure and keeps off, or the lender sees the borrower and waits.
class Loan {
 public:
  explicit Loan(const Membership& membership) : flag_(membership.local.own().is_borrowing) {
    flag_ = 1;
    if (!membership.failure.is_set()) return;
    flag_ = 0;
    throw membership.failure.error();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { flag_.store(0, std::memory_order_release); }

  // Ask after the failure is reported, and until it is so. A borrower waits for nobody, so that comes, unless it is in
  // another process that has been stopped; such a one gets `kLongestLoan`. What it was about to write through the
  // kernel is revoked.
  static bool all_are_returned(const Membership& membership, Seconds waited) {
    constexpr Seconds kLongestLoan = 2s;
    const Roster& roster = membership.roster;
    for (int local_rank = 0; local_rank < roster.local_size(); ++local_rank) {
      LocalRanks::State& state = membership.local.state(local_rank);
      if (state.is_borrowing == 0) continue;
      state.borrowed.bytes = 0;
      if (roster.is_in_this_process(roster.local_ranks[local_rank])) return false;
      if (!membership.local.is_dead(local_rank) && waited < kLongestLoan) return false;
    }
    return true;
  }

 private:
  std::atomic<uint32_t>& flag_;
};

}  // namespace unisono::impl
