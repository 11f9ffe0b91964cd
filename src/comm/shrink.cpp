// The survivors read each other's bulletins through the old communicator's control threads. The lowest rank that is
// still there leads: once every other is either ready or absent, it proposes the members and an id, and they meet as
// usual. If that fails, they go round again, perhaps with another leader.
//
// Agreement on the leader is not needed for safety. A rank ends up in one communicator, and a communicator forms only
// if its members outnumber all ranks that were ever left out without proof that they are gone. Two disjoint groups
// cannot both do so.

#include "comm/shrink.h"

#include "control/id.h"

namespace unisono::impl {
namespace {

// How long a rank may be silent, or take to turn up at a meeting that it has said it is ready for.
constexpr Seconds kGrace = 5s;
constexpr int kMostMeetings = 16;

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
    own_.stage = Bulletin::Stage::shrinking;
    own_.calls_finished = old.finished_calls();
  }
  Shrinking(const Shrinking&) = delete;
  Shrinking& operator=(const Shrinking&) = delete;

  ~Shrinking() {
    own_.stage = Bulletin::Stage::over;
    own_.proposal = {};
    old_.health().publish(own_);
  }

  Survivors run();

 private:
  struct View {
    bool absent = false;
    std::optional<Bulletin> ready;
  };

  View look_at(int rank);
  std::optional<Bulletin::Proposal> find_proposal();
  std::optional<Bulletin::Proposal> propose();
  [[nodiscard]] Survivors join(const Bulletin::Proposal& proposal) const;
  [[nodiscard]] Settings settings(Seconds timeout) const { return old_.settings_for_offspring(timeout); }

  Communicator& old_;
  const Offspring& offspring_;
  Seconds patience_;
  Seconds grace_;
  Stopwatch stopwatch_;
  Bulletin own_;
  std::vector<std::optional<Stopwatch>> silent_;
  std::vector<std::optional<Stopwatch>> awaited_;  // From the first look, since an answer takes a moment.
  std::vector<uint64_t> tried_;                    // The latest proposal of each leader.
};

Shrinking::View Shrinking::look_at(int rank) {
  const Standing standing = old_.inquiry().ask(rank, 0);
  const std::optional<Bulletin>& bulletin = standing.bulletin;
  if (standing.presence == Presence::dead ||
      (standing.is_gone() && bulletin && bulletin->stage == Bulletin::Stage::unaware)) {
    own_.gone_for_good.set(rank);
  }
  if (bulletin) own_.gone_for_good |= bulletin->gone_for_good;
  if (standing.is_gone() || own_.gone_for_good[rank] || (bulletin && bulletin->stage == Bulletin::Stage::over))
    return {true};
  if (standing.presence != Presence::alive) {
    if (!silent_[rank]) silent_[rank].emplace();
    return {silent_[rank]->elapsed() >= grace_};
  }
  silent_[rank].reset();
  if (bulletin && bulletin->stage == Bulletin::Stage::shrinking) return {false, bulletin};
  if (!awaited_[rank]) awaited_[rank].emplace();
  return {awaited_[rank]->elapsed() >= patience_};
}

std::optional<Bulletin::Proposal> Shrinking::propose() {
  Bulletin::Proposal proposal{.serial = tried_[old_.rank()] + 1, .finished_by_all = own_.calls_finished};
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
         old_.health().quoted_name(), name_ranks(members), proposal.unaccounted);
  }
  proposal.id = create_id(reach_for(old_.roster(), members), settings(grace_));
  tried_[old_.rank()] = proposal.serial;
  return own_.proposal = proposal;
}

std::optional<Bulletin::Proposal> Shrinking::find_proposal() {
  for (const int rank : old_.roster().neighbours) {
    if (rank != old_.rank()) look_at(rank);  // Only neighbours can prove some deaths to the leader.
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

Survivors Shrinking::join(const Bulletin::Proposal& proposal) const {
  const int rank = int((proposal.members << (kMostRanksToShrink - old_.rank())).count());
  const std::unique_ptr<Exchange> exchange =
      meet_by_id(proposal.id, rank, int(proposal.members.count()), settings(grace_));
  return {Communicator::create(*exchange, settings(offspring_.timeout), offspring_.name, proposal.unaccounted),
          proposal.finished_by_all};
}

Survivors Shrinking::run() {
  for (int meetings = 0;; std::this_thread::sleep_for(std::clamp<Seconds>(stopwatch_.elapsed() / 16, 500us, 20ms))) {
    const std::optional<Bulletin::Proposal> proposal = find_proposal();
    old_.health().publish(own_);
    if (stopwatch_.elapsed() >= 2 * patience_ + kMostMeetings * grace_) {
      fail(UNISONO_TIMED_OUT, "the survivors of {} did not come to agree", old_.health().quoted_name());
    }
    try {
      if (proposal) return join(*proposal);
    } catch (const Error&) {
      if (++meetings == kMostMeetings) throw;
      own_.proposal = {};
    }
  }
}

}  // namespace

Survivors shrink(Communicator& old, Seconds patience, const Offspring& offspring) {
  old.health().throw_if_inherited();
  if (old.size() > kMostRanksToShrink) fail(UNISONO_UNSUPPORTED, "at most {} ranks can shrink", kMostRanksToShrink);
  if (old.health().own().has_bulletin) fail(UNISONO_INVALID_ARGUMENT, "a communicator can shrink only once");
  old.end_for_shrinking();
  return Shrinking(old, patience, offspring).run();
}

}  // namespace unisono::impl
