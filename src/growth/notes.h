// What a newcomer and the member whose lobby it waits in say to each other.
#pragma once

#include "bootstrap/exchange.h"
#include "membership/shrink_state.h"
#include "transport/handshake.h"

namespace unisono::impl {

// Each message begins with one of these.
enum class LobbyNote : uint8_t {
  application,   // The rank that it wants, and its settings.
  ping,          // Nothing.
  contribution,  // To a round of set-up.
  // From the member:
  welcome,    // An Invitation that names the job's present hosts. It answers the first two.
  refusal,    // An error.
  admission,  // An Admission.
  round,      // As from pack_round or pack_failed_round.
};

struct Admission {
  int32_t rank;
  int32_t size;
  int64_t job_rank;
  uint64_t finished_by_all;
};

inline constexpr Greeting kNewcomersGreeting{Purpose::join, 0, 0, 0};
inline constexpr Seconds kTimeBetweenPings = 50ms;
// What the members wait for a newcomer that has begun to set up: to speak, and to be reached.
inline constexpr Seconds kTimeForNewcomer = 2s;

}  // namespace unisono::impl
