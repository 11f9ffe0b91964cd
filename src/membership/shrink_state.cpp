#include "membership/shrink_state.h"

#include <algorithm>
#include <span>

namespace unisono::impl {
namespace {

bool outvotes(const RankSet& ours, const RankSet& theirs) {
  if (theirs.none()) return true;
  if (ours.count() != theirs.count()) return ours.count() > theirs.count();
  size_t lowest = 0;
  while (!ours[lowest] && !theirs[lowest]) ++lowest;
  return ours[lowest];
}

std::span<const RankSet> attempts_in(const Evidence& evidence) {
  return std::span(evidence.attempts).first(std::min<size_t>(evidence.attempt_count, Evidence::kMostAttempts));
}

}  // namespace

RankSet Evidence::opposition(const RankSet& members, const RankSet& everyone) const {
  if (attempt_count > kMostAttempts) return everyone;
  // If one rank may have gone on, then those whose last state is unknown may have gone with it before they died.
  const bool presumes = (vanished & ~out & ~gone_on).none();
  const RankSet others = ~(members | out | (presumes ? presumed_dead & ~gone_on : RankSet()));
  if (!outvotes(members, everyone & others)) return everyone & others;
  for (const RankSet& attempt : attempts_in(*this)) {
    if (!outvotes(attempt & members, attempt & others)) return attempt & others;
  }
  return {};
}

// Attempts that differ only in ranks which do not count are alike, so a run of deaths does not use up the room.
void Evidence::add_attempt(const RankSet& members) {
  const RankSet counted = ~(out | presumed_dead);
  const auto is_alike = [&](const RankSet& attempt) { return ((attempt ^ members) & counted).none(); };
  if (attempt_count > kMostAttempts || std::ranges::any_of(attempts_in(*this), is_alike)) return;
  if (attempt_count < kMostAttempts) attempts[attempt_count] = members;
  ++attempt_count;
}

void Evidence::merge(const Evidence& other) {
  out |= other.out;
  presumed_dead |= other.presumed_dead;
  vanished |= other.vanished;
  gone_on |= other.gone_on;
  for (const RankSet& attempt : attempts_in(other)) add_attempt(attempt);
  if (other.attempt_count > kMostAttempts) attempt_count = kMostAttempts + 1;
}

}  // namespace unisono::impl
