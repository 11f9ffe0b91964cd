#include "engine/watchdog.h"

namespace unisono::impl {

std::optional<Error> Watchdog::examine(const Call& call, const Path& path, Seconds stalled) {
  if (health_.failed()) return health_.failure();
  const Roster& roster = health_.roster();
  const std::vector<int> awaited = path.awaited();
  for (const int rank : awaited) {
    const Health::Seat& seat = health_.seat(roster.seat_of(rank));
    if (seat.presence == Health::Presence::left && seat.calls_begun < call.number) {
      return Error(UNISONO_RANK_LOST,
                   fmt::format("{} destroyed its communicator without making {}: {}", roster.describe(rank),
                               health_.name_call(call.number), describe(call.signature())));
    }
  }
  if (stalled >= call.timeout) {
    return Error(UNISONO_TIMED_OUT,
                 explain(call, awaited, stalled) + "\nIf the job is only slow, raise UNISONO_TIMEOUT.");
  }
  if (stalled >= warning_delay(call.timeout) && std::exchange(warned_call_, call.number) != call.number) {
    log_.warn("{}", explain(call, awaited, stalled));
  }
  return std::nullopt;
}

std::string Watchdog::explain(const Call& call, const std::vector<int>& awaited, Seconds stalled) const {
  const Roster& roster = health_.roster();
  std::vector<std::string> states(roster.size());
  for (const int rank : awaited) {
    const Health::Seat& seat = health_.seat(roster.seat_of(rank));
    const Seconds silent = Clock::now().time_since_epoch() - Clock::duration(seat.heartbeat);
    if (silent > std::clamp<Seconds>(stalled / 2, 100ms, 2s)) {
      states[rank] = "does not respond (stopped, or starved of CPU)";
    } else {
      states[rank] = seat.calls_begun < call.number ? "is alive, but has not made this call" : "is still in this call";
    }
    const Member& member = roster.members[rank];
    if (awaited.size() <= 8) states[rank] += fmt::format("    host {}, pid {}", member.host_name.view(), member.pid);
  }
  return fmt::format("rank {} has waited {:.3g} s in {}: {}{}", roster.rank, stalled.count(),
                     health_.name_call(call.number), describe(call.signature()), tabulate_by_rank(states));
}

}  // namespace unisono::impl
