// Runs a Recovery: the survivors read each other's states through the old communicator, and meet by an id.

#include "comm/shrink.h"

#include "bootstrap/id.h"
#include "membership/recovery.h"

namespace unisono::impl {
namespace {

// How long a rank may be silent, or take to turn up at a set-up that it has said it is ready for.
constexpr Seconds kGrace = 5s;

std::vector<int> list_ranks(const RankSet& set) {
  std::vector<int> ranks;
  for (int rank = 0; rank < kMostRanksToShrink; ++rank) {
    if (set[rank]) ranks.push_back(rank);
  }
  return ranks;
}

// What an id must reach for these ranks to meet.
unisono_reach reach_for(const Roster& roster, std::span<const int> ranks) {
  const auto is_near = [&](int rank) { return roster.member(rank).shares_network_with(roster.member(roster.rank)); };
  return std::all_of(ranks.begin(), ranks.end(), is_near) ? UNISONO_THIS_HOST : UNISONO_ANY_HOST;
}

Recovery::Terms terms_for(const Communicator& old, Seconds patience) {
  const Seconds grace = std::min(kGrace, patience);
  return {.rank = old.rank(),
          .size = old.size(),
          .calls_finished = old.calls_with_results(),
          .quorum = old.settings().quorum,
          .patience = patience,
          .grace = grace,
          .host_grace = std::min(grace, old.settings().host_timeout.value_or(grace)),
          .neighbours = old.membership().neighbours()};
}

class Shrinking final : private Recovery::Observer {
 public:
  Shrinking(Communicator& old, Seconds patience, const Offspring& offspring)
      : old_(old),
        offspring_(offspring),
        grace_(std::min(kGrace, patience)),
        recovery_(terms_for(old, patience), *this) {}
  Shrinking(const Shrinking&) = delete;
  Shrinking& operator=(const Shrinking&) = delete;

  ~Shrinking() override {
    recovery_.finish(has_gone_on_);
    publish();
    old_.end_lineage();  // A rank that is left out must not keep newcomers from the others.
  }

  Successor run();

 private:
  Recovery::Sighting look_at(int rank, bool asks) override {
    seen_ = old_.membership().status(rank, asks ? 5ms : Membership::kAnyAge);
    return {seen_.presence, seen_.shrink ? &*seen_.shrink : nullptr};
  }

  void publish() const { old_.membership().local.publish(recovery_.state()); }
  [[nodiscard]] Error lack_of_majority() const;
  bool should_stop_waiting();
  std::optional<Successor> set_up(bool leads);

  Communicator& old_;
  const Offspring& offspring_;
  Seconds grace_;
  Stopwatch stopwatch_;
  PeerStatus seen_;
  Recovery recovery_;
  bool has_gone_on_ = false;
  bool awaits_roll_call_ = false;
  Stopwatch since_look_;
  bool is_interrupted_ = false;
  std::string last_problem_;
};

Error Shrinking::lack_of_majority() const {
  const RankSet opposition = recovery_.opposition();
  const bool is_certain = (opposition & recovery_.state().evidence.gone_on).any();
  return {UNISONO_RANK_LOST,
          fmt::format("{} cannot shrink to {}: that is no majority, since {} {}", old_.roster().quoted_name,
                      name_ranks(list_ranks(recovery_.proposal().members)), name_ranks(list_ranks(opposition)),
                      is_certain ? "went on without them" : "may be going on elsewhere")};
}

// Set-up knows nothing of a rank that dies before it comes, and would wait out its time.
bool Shrinking::should_stop_waiting() {
  if (old_.is_being_destroyed()) return true;
  const IdleHook& users = old_.settings().idle;
  is_interrupted_ |= users.function != nullptr && users.function(users.context) != 0;
  if (is_interrupted_ || !awaits_roll_call_ || since_look_.elapsed() < 2ms) return is_interrupted_;
  since_look_ = {};
  return !recovery_.expects_roll_call(stopwatch_.elapsed());
}

std::optional<Successor> Shrinking::set_up(bool leads) {
  const std::vector<int> members = list_ranks(recovery_.proposal().members);
  Settings meeting = old_.settings_for_offspring(grace_);
  meeting.idle = {[](void* self) { return int(static_cast<Shrinking*>(self)->should_stop_waiting()); }, this};
  if (leads) recovery_.announce(create_id_for_one_try(reach_for(old_.roster(), members), meeting));
  publish();

  awaits_roll_call_ = true;
  const int rank = int(std::ranges::find(members, old_.rank()) - members.begin());
  const std::unique_ptr<Exchange> exchange =
      bootstrap_by_id(recovery_.proposal().id, rank, int(members.size()), meeting);
  const std::vector<ShrinkState> states = exchange->all_gather_values(recovery_.state());
  awaits_roll_call_ = false;
  const std::optional<uint64_t> finished_by_all = recovery_.judge_roll_call(states);
  // The attempt must show before it can succeed anywhere, since this rank may die in it.
  publish();
  if (!finished_by_all) return std::nullopt;

  std::unique_ptr<Communicator> successor = Communicator::create(
      *exchange, old_.settings_for_offspring(offspring_.timeout), offspring_.name, Patience(meeting));
  successor->continue_lineage(old_.lineage().of(members));
  has_gone_on_ = true;
  return Successor{std::move(successor), *finished_by_all};
}

Successor Shrinking::run() {
  const Patience waiting(old_.settings());
  for (;; waiting.pause({}, std::clamp<Seconds>(stopwatch_.elapsed() / 16, 500us, 20ms))) {
    old_.throw_if_being_destroyed();
    const Recovery::Step step = recovery_.advance(stopwatch_.elapsed());
    publish();
    if (step == Recovery::Step::no_majority) throw lack_of_majority();
    if (step == Recovery::Step::no_agreement)
      fail(UNISONO_TIMED_OUT, "the survivors of {} did not come to agree{}", old_.roster().quoted_name, last_problem_);
    if (step == Recovery::Step::wait) continue;
    try {
      if (std::optional<Successor> successor = set_up(step == Recovery::Step::lead)) return std::move(*successor);
    } catch (const Error& error) {
      if (is_interrupted_) throw;
      if (!Patience::is_interruption(error)) last_problem_ = fmt::format("\nThe last try failed: {}", error.what());
    }
    recovery_.note_failed_set_up();
  }
}

}  // namespace

Successor shrink(Communicator& old, Seconds patience, const Offspring& offspring) {
  old.require_no_successor();
  old.end_for_shrinking();
  return Shrinking(old, patience, offspring).run();
}

}  // namespace unisono::impl
