// What one rank can learn about another, through shared memory or in a note over the network.
#pragma once

#include <optional>

#include "base/error.h"
#include "membership/call_history.h"
#include "membership/shrink_state.h"

namespace unisono::impl {

// The subset that a rank is waiting to make.
struct SubsetCall {
  uint64_t digest = 0;  // Of the list. Zero: there is none.
  int64_t length = 0;
  std::array<int32_t, 8> start{};  // Of the list.
  RankSet members;                 // Those that it has room for.
};

// A rank that has `left` may live on. Of one on another host, `dead` says that its connections have closed for good.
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
