#include "membership/recovery.h"

namespace unisono::impl {
namespace {

using Stage = ShrinkState::Stage;

// Beyond one for each rank, whose death may spoil one.
constexpr int kSpareSetUps = 16;
// The proof of a death may be on its way from another rank.
constexpr Seconds kTimeForEvidence = 250ms;

}  // namespace

Recovery::Recovery(Terms terms, Observer& observer)
    : terms_(std::move(terms)),
      observer_(observer),
      everyone_(~RankSet() >> (kMostRanksToShrink - terms_.size)),
      own_{.stage = Stage::shrinking, .calls_finished = terms_.calls_finished},
      known_(terms_.size) {}

void Recovery::learn(int rank, const Sighting& sighting) {
  Evidence& evidence = own_.evidence;
  const bool is_dead = sighting.presence == Presence::dead;
  const bool has_left = sighting.presence == Presence::left;
  if (sighting.state == nullptr) {
    if (is_dead && terms_.quorum == Quorum::closed) evidence.presumed_dead.set(rank);
    if (has_left) evidence.vanished.set(rank);
    return;
  }
  const Stage stage = sighting.state->stage;
  if (stage != Stage::unaware) evidence.merge(sighting.state->evidence);
  has_seen_giving_up_ |= stage == Stage::gave_up;
  if (stage == Stage::gone_on) {
    evidence.gone_on.set(rank);
  } else if (is_dead || has_left || stage == Stage::gave_up) {
    evidence.out.set(rank);
  }
}

Recovery::View Recovery::view(int rank, Seconds now) {
  const Evidence& evidence = own_.evidence;
  const auto is_settled = [&] { return evidence.out[rank] || evidence.gone_on[rank]; };
  if (is_settled()) return {.is_absent = true};
  const Sighting sighting = observer_.look_at(rank, true);
  learn(rank, sighting);
  if (is_settled() || evidence.presumed_dead[rank] || sighting.presence == Presence::dead ||
      sighting.presence == Presence::left) {
    return {.is_absent = true};
  }
  Known& known = known_[rank];
  if (sighting.presence != Presence::alive) {
    known.silent_since = known.silent_since.value_or(now);
    const Seconds grace = sighting.presence == Presence::unreachable ? terms_.host_grace : terms_.grace;
    return {.is_absent = now - *known.silent_since >= grace};
  }
  known.silent_since.reset();
  if (sighting.state != nullptr && sighting.state->stage == Stage::shrinking) return {.ready = sighting.state};
  known.awaited_since = known.awaited_since.value_or(now);
  return {.is_absent = now - *known.awaited_since >= terms_.patience};
}

Recovery::Step Recovery::consider_leading(Seconds now) {
  proposal_ = {.serial = known_[terms_.rank].tried + 1};
  proposal_.members.set(terms_.rank);
  bool is_settled = true;
  for (int rank = terms_.rank + 1; rank < terms_.size; ++rank) {
    const View other = view(rank, now);
    is_settled &= other.is_absent || other.ready != nullptr;
    proposal_.members[rank] = other.ready != nullptr;
  }
  if (!is_settled) return Step::wait;
  if (opposition().none()) return Step::lead;
  outvoted_since_ = outvoted_since_.value_or(now);
  return has_seen_giving_up_ || now - *outvoted_since_ >= kTimeForEvidence ? Step::no_majority : Step::wait;
}

Recovery::Step Recovery::advance(Seconds now) {
  if (failed_set_ups_ >= terms_.size + kSpareSetUps || now >= 2 * terms_.patience + kSpareSetUps * terms_.grace)
    return Step::no_agreement;
  for (const int rank : terms_.neighbours) learn(rank, observer_.look_at(rank, false));

  // All lower ranks are asked at once, so that their times of grace run side by side.
  bool may_lead = true;
  for (int rank = 0; rank < terms_.rank; ++rank) {
    const View other = view(rank, now);
    const bool has_proposed = other.ready != nullptr && other.ready->proposal.serial != 0;
    if (other.is_absent || (!may_lead && !has_proposed)) continue;
    may_lead = false;
    if (other.ready == nullptr) continue;
    if (other.ready->proposal.serial <= known_[rank].tried) break;
    proposal_ = other.ready->proposal;
    known_[leader_ = rank].tried = proposal_.serial;
    return proposal_.members[terms_.rank] ? Step::follow : Step::wait;
  }
  return may_lead ? consider_leading(now) : Step::wait;
}

void Recovery::announce(const unisono_id& id) {
  proposal_.id = id;
  own_.proposal = proposal_;
  known_[leader_ = terms_.rank].tried = proposal_.serial;
  outvoted_since_.reset();
}

// The leader watches the members, and they the leader.
bool Recovery::expects_roll_call(Seconds now) {
  if (leader_ != terms_.rank) {
    const View leader = view(leader_, now);
    return !leader.is_absent && (leader.ready == nullptr || leader.ready->proposal.serial == proposal_.serial);
  }
  for (int rank = terms_.rank + 1; rank < terms_.size; ++rank) {
    if (proposal_.members[rank] && view(rank, now).is_absent) return false;
  }
  return true;
}

// From the given states alone, so that all members come to the same verdict.
std::optional<uint64_t> Recovery::judge_roll_call(std::span<const ShrinkState> states) {
  Evidence joint;
  uint64_t finished_by_all = own_.calls_finished;
  for (const ShrinkState& state : states) {
    joint.merge(state.evidence);
    finished_by_all = std::min(finished_by_all, state.calls_finished);
  }
  own_.evidence.merge(joint);
  if (joint.opposition(proposal_.members, everyone_).any()) return std::nullopt;
  own_.evidence.add_attempt(proposal_.members);
  return finished_by_all;
}

void Recovery::note_failed_set_up() {
  ++failed_set_ups_;
  own_.proposal = {};
}

void Recovery::finish(bool has_gone_on) {
  own_.stage = has_gone_on ? Stage::gone_on : Stage::gave_up;
  own_.proposal = {};
}

}  // namespace unisono::impl
