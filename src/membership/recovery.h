// How the survivors of a communicator come to agree on its successor. It does no I/O and reads no clock, so that
// tests/healing can drive it through any order of events.
//
// The ranks read each other's states. The lowest one that is still there leads: once every other is ready or absent, it
// proposes the members and where they meet. There they first hold a roll call, in which each gives its state, and all
// judge the same evidence. Then they set up as usual. If anything fails, they go round again, perhaps with another
// leader.
//
// Safety rests on the roll call alone (see Evidence). A stale view or a second leader only costs a round.
#pragma once

#include <span>
#include <vector>

#include "base/settings.h"
#include "membership/peer_status.h"

namespace unisono::impl {

class Recovery {
 public:
  struct Terms {
    int rank;
    int size;
    uint64_t calls_finished;
    Quorum quorum;
    Seconds patience;             // With a rank that is alive, and has not begun to shrink.
    Seconds grace;                // With one that does not respond.
    Seconds host_grace;           // With one that cannot be reached.
    std::vector<int> neighbours;  // Those whose end this rank learns of without asking.
  };

  struct Sighting {
    Presence presence;
    const ShrinkState* state;  // If it is known. Valid until the next look.
  };

  class Observer {
   public:
    virtual ~Observer() = default;
    // With `asks`, a later look may know more.
    virtual Sighting look_at(int rank, bool asks) = 0;
  };

  enum class Step { wait, lead, follow, no_majority, no_agreement };

  Recovery(Terms terms, Observer& observer);

  // What the others must be able to see before this rank takes any further step.
  [[nodiscard]] const ShrinkState& state() const { return own_; }

  // `now` counts from the beginning. After `lead`, call announce(). After that and `follow`, set up.
  Step advance(Seconds now);
  void announce(const unisono_id& id);
  // The set-up that this rank is in, or the members that had no majority.
  [[nodiscard]] const ShrinkState::Proposal& proposal() const { return proposal_; }
  [[nodiscard]] RankSet opposition() const { return own_.evidence.opposition(proposal_.members, everyone_); }

  // Whether it is of any use to go on waiting for the roll call.
  bool expects_roll_call(Seconds now);
  // Takes the states of all members. Returns the last call that all have finished, if set-up may go on.
  std::optional<uint64_t> judge_roll_call(std::span<const ShrinkState> states);

  void note_failed_set_up();
  void finish(bool has_gone_on);

 private:
  struct Known {
    std::optional<Seconds> silent_since;
    std::optional<Seconds> awaited_since;  // From the first look, since an answer takes a moment.
    uint64_t tried = 0;                    // Its latest proposal that this rank has seen.
  };

  struct View {
    bool is_absent = false;
    const ShrinkState* ready = nullptr;
  };

  void learn(int rank, const Sighting& sighting);
  View view(int rank, Seconds now);
  Step consider_leading(Seconds now);

  Terms terms_;
  Observer& observer_;
  RankSet everyone_;
  ShrinkState own_;
  std::vector<Known> known_;
  ShrinkState::Proposal proposal_;
  int leader_ = 0;
  int failed_set_ups_ = 0;
  std::optional<Seconds> outvoted_since_;
  bool has_seen_giving_up_ = false;
};

}  // namespace unisono::impl
