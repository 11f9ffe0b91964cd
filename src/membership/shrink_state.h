#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "unisono/unisono.h"

namespace unisono::impl {

inline constexpr int kMostRanksToShrink = 1024;
using RankSet = std::bitset<kMostRanksToShrink>;

// What is known of the ranks that are missing from a communicator. It only ever grows, and ranks pass it on.
//
// A successor needs a majority, so that there cannot be two. Two things complicate the count:
//
// - A set-up can fail on one rank and succeed on another, and the latter may go on from there. So such an attempt is
//   remembered, and any other successor needs a majority of its members too.
// - A rank that is out for good need not be counted, but only if its last state is known, since that holds its
// attempts.
struct Evidence {
  static constexpr size_t kMostAttempts = 8;

  // Who stands against `members`, if they lack a majority of `everyone` or of some attempt. A tie goes to the side with
  // the lowest rank.
  [[nodiscard]] RankSet opposition(const RankSet& members, const RankSet& everyone) const;
  void add_attempt(const RankSet& members);
  void merge(const Evidence& other);
  bool operator==(const Evidence&) const = default;

  RankSet out;            // For good, and their evidence is in this.
  RankSet presumed_dead;  // Their connections have closed, and that is taken as proof.
  RankSet vanished;       // They have left, and may have gone on.
  RankSet gone_on;
  uint64_t attempt_count = 0;  // One more than fit, once some are lost.
  std::array<RankSet, kMostAttempts> attempts{};
};

// What a rank shows the others while the communicator shrinks.
struct ShrinkState {
  // The last two are final. A rank that has gone on is, or may be, in another communicator of the same job.
  enum class Stage : uint64_t { unaware, shrinking, gave_up, gone_on };

  // A leader's call to set up the successor.
  struct Proposal {
    uint64_t serial = 0;  // Zero: there is none.
    RankSet members;
    unisono_id id{};
  };

  Stage stage = Stage::unaware;
  uint64_t calls_finished = 0;
  Evidence evidence;
  Proposal proposal;
};

}  // namespace unisono::impl
