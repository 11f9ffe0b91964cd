#pragma once

#include "membership/membership.h"

namespace unisono::impl {

// Throws a Disagreement if `other` has made a call that this rank made differently.
void compare_calls(const Membership& membership, int rank, const PeerStatus& other);

// Finds out who called what, after this rank has seen another in a different call.
class MismatchInquiry {
 public:
  // `own_number` is that of this rank's latest call.
  MismatchInquiry(const Membership& membership, uint64_t own_number, const Disagreement& seen)
      : membership_(membership), seen_(seen), number_(std::min(own_number, seen.number)) {}

  // It never waits. It has the error once all ranks have said their part, or after a few tenths of a second.
  std::optional<Error> advance();

 private:
  const Membership& membership_;
  Disagreement seen_;
  uint64_t number_;
  Stopwatch stopwatch_;
};

// For a rank that leaves after calls in which it heard from nobody. Of two ranks next to each other that differed, the
// later to leave reports it.
void confirm_last_calls(const Membership& membership);

}  // namespace unisono::impl
