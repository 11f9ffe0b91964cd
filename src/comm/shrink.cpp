// The survivors read each other's states through the old communicator. The lowest rank that is
// still there leads: once every other is either ready or absent, it proposes the members and an id, and they meet as
// usual. If that fails, they go round again, perhaps with another leader.
//
// Agreement on the leader is not needed for safety. A rank ends up in one communicator, and a communicator forms only
// if its members outnumber all ranks that were ever left out without proof that they are gone. Two disjoint groups
// cannot both do so.

#include "comm/shrink.h"

#include "bootstrap/id.h"

namespace unisono::impl {
namespace {

// How long a rank may be silent, or take to turn up at a set-up that it has said it is ready for.
constexpr Seconds kGrace = 5s;
constexpr int kMostBootstraps = 16;

// What an id must reach for these ranks to meet.
unisono_reach reach_for(const Roster& roster, std::span<const int> ranks) {
  const auto is_near = [&](int rank) { return roster.member(rank).shares_network_with(roster.member(roster.rank)); };
  return std::all_of(ranks.begin(), ranks.end(), is_near) ? UNISONO_THIS_HOST : UNISONO_ANY_HOST;
}

class Shrinking {
 public:
  Shrinking(Communicator& old, Seconds patience, const Offspring& offspring)
      : old_(old),
        offspring_(offspring),
        patience_(patience),
        grace_(std::min(kGrace, patience)),
        silent_(old.size()),
        awaited_(old.size()),
        tried_(old.size()) {
    own_.stage = ShrinkState::Stage::shrinking;
    own_.calls_finished = old.finished_calls();
  }
  Shrinking(const Shrinking&) = delete;
  Shrinking& operator=(const Shrinking&) = delete;

  ~Shrinking() {
    own_.stage = ShrinkState::Stage::over;
    own_.proposal = {};
    old_.membership().local.publish(own_);
  }

  Survivors run();

 private:
  struct View {
    bool absent = false;
    std::optional<ShrinkState> ready;
  };

  View look_at(int rank);
  std::optional<ShrinkState::Proposal> find_proposal();
  std::optional<ShrinkState::Proposal> propose();
  [[nodiscard]] Survivors join(const ShrinkState::Proposal& proposal) const;
  [[nodiscard]] Settings settings(Seconds timeout) const { return old_.settings_for_offspring(timeout); }

  Communicator& old_;
  const Offspring& offspring_;
  Seconds patience_;
  Seconds grace_;
  Stopwatch stopwatch_;
  ShrinkState own_;
  std::vector<std::optional<Stopwatch>> silent_;
  std::vector<std::optional<Stopwatch>> awaited_;  // From the first look, since an answer takes a moment.
  std::vector<uint64_t> tried_;                    // The latest proposal of each leader.
};

Shrinking::View Shrinking::look_at(int rank) {
  const PeerStatus status = old_.membership().status(rank, 5ms);
  const std::optional<ShrinkState>& state = status.shrink;
  if (status.presence == Presence::dead || (status.is_gone() && state && state->stage == ShrinkState::Stage::unaware)) {
    own_.gone_for_good.set(rank);
  }
  if (state) own_.gone_for_good |= state->gone_for_good;
  if (status.is_gone() || own_.gone_for_good[rank] || (state && state->stage == ShrinkState::Stage::over))
    return {true};
  if (status.presence != Presence::alive) {
    if (!silent_[rank]) silent_[rank].emplace();
    return {silent_[rank]->elapsed() >= grace_};
  }
  silent_[rank].reset();
  if (state && state->stage == ShrinkState::Stage::shrinking) return {false, state};
  if (!awaited_[rank]) awaited_[rank].emplace();
  return {awaited_[rank]->elapsed() >= patience_};
}

std::optional<ShrinkState::Proposal> Shrinking::propose() {
  ShrinkState::Proposal proposal{.serial = tried_[old_.rank()] + 1, .finished_by_all = own_.calls_finished};
  proposal.members.set(old_.rank());
  bool settled = true;
  for (int rank = old_.rank() + 1; rank < old_.size(); ++rank) {
    const View view = look_at(rank);
    settled &= view.absent || view.ready;
    if (!view.ready) continue;
    proposal.members.set(rank);
    proposal.finished_by_all = std::min(proposal.finished_by_all, view.ready->calls_finished);
  }
  if (!settled) return std::nullopt;

  std::vector<int> members;
  proposal.unaccounted = old_.unaccounted();
  for (int rank = 0; rank < old_.size(); ++rank) {
    if (proposal.members[rank]) members.push_back(rank);
    if (!proposal.members[rank] && !own_.gone_for_good[rank]) ++proposal.unaccounted;
  }
  if (members.size() <= proposal.unaccounted) {
    fail(UNISONO_RANK_LOST,
         "{} cannot shrink to {}: that is no majority, since {} other ranks may be going on elsewhere",
         old_.roster().quoted_name, name_ranks(members), proposal.unaccounted);
  }
  proposal.id = create_id(reach_for(old_.roster(), members), settings(grace_));
  tried_[old_.rank()] = proposal.serial;
  return own_.proposal = proposal;
}

std::optional<ShrinkState::Proposal> Shrinking::find_proposal() {
  for (const int rank : old_.roster().local_ranks) {
    if (rank != old_.rank()) look_at(rank);  // Only local ranks can prove some deaths to the leader.
  }
  std::optional<View> leader;
  int leader_rank = 0;
  // All lower ranks are asked at once, so that their times of grace run side by side.
  for (int rank = 0; rank < old_.rank() && !(leader && leader->ready); ++rank) {
    const View view = look_at(rank);
    const bool has_proposed = view.ready && view.ready->proposal.serial != 0;
    if (view.absent || (leader && !has_proposed)) continue;
    leader = view;
    leader_rank = rank;
  }
  if (!leader) return propose();
  if (!leader->ready || leader->ready->proposal.serial <= tried_[leader_rank]) return std::nullopt;
  tried_[leader_rank] = leader->ready->proposal.serial;
  if (leader->ready->proposal.members[old_.rank()]) return leader->ready->proposal;
  return std::nullopt;
}

Survivors Shrinking::join(const ShrinkState::Proposal& proposal) const {
  const int rank = int((proposal.members << (kMostRanksToShrink - old_.rank())).count());
  const std::unique_ptr<Exchange> exchange =
      bootstrap_by_id(proposal.id, rank, int(proposal.members.count()), settings(grace_));
  return {Communicator::create(*exchange, settings(offspring_.timeout), offspring_.name, proposal.unaccounted),
          proposal.finished_by_all};
}

Survivors Shrinking::run() {
  const Patience waiting(old_.settings());
  for (int bootstraps = 0;; waiting.pause({}, std::clamp<Seconds>(stopwatch_.elapsed() / 16, 500us, 20ms))) {
    const std::optional<ShrinkState::Proposal> proposal = find_proposal();
    old_.membership().local.publish(own_);
    if (stopwatch_.elapsed() >= 2 * patience_ + kMostBootstraps * grace_) {
      fail(UNISONO_TIMED_OUT, "the survivors of {} did not come to agree", old_.roster().quoted_name);
    }
    try {
      if (proposal) return join(*proposal);
    } catch (const Error& error) {
      if (++bootstraps == kMostBootstraps || Patience::is_interruption(error)) throw;
      own_.proposal = {};
    }
  }
}

}  // namespace

Survivors shrink(Communicator& old, Seconds patience, const Offspring& offspring) {
  old.membership().throw_if_inherited();
  if (old.size() > kMostRanksToShrink) fail(UNISONO_UNSUPPORTED, "at most {} ranks can shrink", kMostRanksToShrink);
  if (old.membership().local.own().has_shrink_state)
    fail(UNISONO_INVALID_ARGUMENT, "a communicator can shrink only once");
  old.end_for_shrinking();
  return Shrinking(old, patience, offspring).run();
}

}  // namespace unisono::impl
