// What one rank can learn about another, through shared memory or in a note over the network.
#pragma once

#include <bitset>
#include <optional>

#include "base/error.h"
#include "membership/call_history.h"

namespace unisono::impl {

inline constexpr int kMostRanksToShrink = 1024;
using RankSet = std::bitset<kMostRanksToShrink>;

// What a rank shows the others while the communicator shrinks.
struct ShrinkState {
  enum class Stage : uint64_t { unaware, shrinking, over };

  // A leader's call to set up the new communicator.
  struct Proposal {
    uint64_t serial = 0;  // Zero: there is none.
    uint64_t finished_by_all = 0;
    uint64_t unaccounted = 0;
    RankSet members;
    unisono_id id{};
  };

  Stage stage = Stage::unaware;
  uint64_t calls_finished = 0;
  RankSet gone_for_good;
  Proposal proposal;
};

// The subset that a rank is waiting to make.
struct SubsetCall {
  uint64_t digest = 0;  // Of the list. Zero: there is none.
  int64_t length = 0;
  std::array<int32_t, 8> start{};  // Of the list.
  RankSet members;                 // Those that it has room for.
};

// `dead` is certain. A rank that has `left` may live on.
enum class Presence : uint8_t { alive, left, dead, stopped, unreachable };

struct PeerStatus {
  Presence presence = Presence::alive;
  RecentCalls calls;
  std::optional<ShrinkState> shrink;  // Unknown while it changes, and for a rank that went without a goodbye.
  std::optional<SubsetCall> subset;

  [[nodiscard]] bool is_gone() const { return presence == Presence::left || presence == Presence::dead; }
};

// The text of a note: a rank's own status, and the failure that it knows of.
struct Statement {
  PeerStatus status;
  std::optional<Error> failure;
};

std::string pack_statement(const Statement& statement);
Statement unpack_statement(std::string_view bytes);

}  // namespace unisono::impl
