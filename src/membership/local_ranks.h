#pragma once

#include "membership/peer_status.h"
#include "membership/roster.h"
#include "os/process.h"
#include "runtime/liveness.h"

namespace unisono::impl {

// How the ranks of this host stand, in shared memory. Any thread may use it. Ranks are local ranks here.
class LocalRanks {
 public:
  // Written by its own rank, but for the pleas, and for a loan that is revoked.
  struct State {
    alignas(kCacheLine) std::atomic<uint32_t> is_borrowing;  // See Loan.
    RemoteRange borrowed;
    CallHistory history;
    alignas(kCacheLine) std::atomic<bool> has_left;
    std::atomic<bool> has_shrink_state;
    std::atomic<bool> has_subset;
    std::array<std::atomic<uint64_t>, kMostLocalRanks / 64> pleas;
  };

  // Apart, so that its pages stay untouched in most communicators.
  struct RareState {
    Published<ShrinkState> shrink;
    Published<SubsetCall> subset;
  };

  LocalRanks(State* states, RareState* rare, const Roster& roster, const LivenessTable& liveness)
      : states_(states), rare_(rare), own_(states[roster.local_rank]), roster_(roster), liveness_(liveness) {}

  [[nodiscard]] State& state(int local_rank) const { return states_[local_rank]; }
  [[nodiscard]] State& own() const { return own_; }
  [[nodiscard]] bool is_dead(int local_rank) const;
  [[nodiscard]] PeerStatus status(int local_rank) const;

  // One thread at a time may publish each.
  void publish(const ShrinkState& state) const;
  void publish(const SubsetCall& subset) const;

  // Has that rank's monitor thread look at its endpoints.
  void alert(int local_rank) const { liveness_.alert(entry_of(local_rank)); }
  [[nodiscard]] uint64_t wake_name(int local_rank) const { return liveness_.wake_name(entry_of(local_rank)); }

  // Asks a rank to take in this one's messages, although it has posted no receive, since their ring is full.
  void plead_with(int local_rank) const;
  [[nodiscard]] bool has_pleas() const;
  [[nodiscard]] std::vector<int> take_pleas() const;

 private:
  [[nodiscard]] int entry_of(int local_rank) const {
    return roster_.member(roster_.local_ranks[local_rank]).liveness_entry;
  }

  State* states_;
  RareState* rare_;
  State& own_;
  const Roster& roster_;
  const LivenessTable& liveness_;
};

}  // namespace unisono::impl
