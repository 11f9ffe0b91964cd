#include "engine/watchdog.h"

namespace unisono::impl {
namespace {

// Asking a rank on another host costs a connection, so short waits do without.
constexpr Seconds kStallBeforeAsking = 100ms;
// The reason for a broken connection, such as a death, is usually on its way by another route.
constexpr Seconds kStallBeforeBlamingConnection = 2s;

const char* describe_standing(const Call& call, const Standing& standing, bool awaited) {
  switch (standing.presence) {
    case Presence::stopped: return "does not respond (stopped, or starved of CPU)";
    case Presence::unreachable: return "cannot be reached (a link is cut, or its host is down)";
    case Presence::left:
    case Presence::dead: return "";
    default:
      if (is_message(call.collective)) return "is alive, but has not made the matching call";
      if (standing.calls_begun < call.number) return "is alive, but has not made this call";
      return awaited ? "is still in this call" : "";
  }
}

}  // namespace

std::string Watchdog::name(const Call& call) const {
  if (!is_message(call.collective))
    return fmt::format("{}: {}", health_.name_call(call.number), describe(call.signature));
  return fmt::format("{} with tag {} on {}", describe(call.signature), call.tag, health_.quoted_name());
}

// Ranks in one call cannot deadlock. So if calls differ, some rank waits directly for one in another call, and sees it
// here.
std::optional<Error> Watchdog::judge(const Call& call, int rank, Seconds stalled) const {
  const Roster& roster = health_.roster();
  if (roster.seat_of(rank) < 0 && stalled < kStallBeforeAsking) return std::nullopt;
  const Standing standing = inquiry_.ask(rank, call.number);
  if (standing.signature && *standing.signature != call.signature)
    throw Disagreement(rank, call.number, *standing.signature);
  if (standing.presence == Presence::dead) return health_.death_of(rank);
  // A rank may leave while the GPU still finishes the call that it made.
  if (standing.presence == Presence::left &&
      (call.placement == Placement::host || is_message(call.collective) || standing.calls_begun < call.number)) {
    return Error(UNISONO_RANK_LOST, fmt::format("{} destroyed its communicator without doing its part of {}",
                                                roster.describe(rank), name(call)));
  }
  if (stalled < kStallBeforeBlamingConnection || channels_.problem(rank).empty()) return std::nullopt;
  return Error(UNISONO_RANK_LOST, fmt::format("the connection from rank {} to {} broke in {}\n{}", roster.rank,
                                              roster.describe(rank), name(call), channels_.problem(rank)));
}

// The culprit is often not the rank that this one waits for, but one that that rank waits for.
std::vector<std::string> Watchdog::survey(const Call& call, const std::vector<int>& awaited) const {
  const Roster& roster = health_.roster();
  std::vector<std::string> states(roster.size());
  for (int rank = 0; rank < roster.size(); ++rank) {
    const bool is_awaited = std::binary_search(awaited.begin(), awaited.end(), rank);
    if (is_awaited || (!is_message(call.collective) && inquiry_.is_surveyed(rank))) {
      states[rank] = describe_standing(call, inquiry_.ask(rank, call.number), is_awaited);
    }
  }
  if (roster.size() - std::count(states.begin(), states.end(), "") > 8) return states;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (!states[rank].empty()) states[rank] += roster.whereabouts(rank);
  }
  return states;
}

std::optional<Error> Watchdog::examine(const Call& call, const std::vector<int>& awaited, Seconds stalled) {
  if (health_.failed()) return health_.failure();
  for (const int rank : awaited) {
    if (auto verdict = judge(call, rank, stalled)) return verdict;
  }
  const Seconds warning = warning_delay(call.timeout);
  const bool warning_is_due = std::exchange(last_stall_, stalled) < warning && stalled >= warning;
  // A survey starts a second ahead of each message, so that the answers are in by then.
  if (!warning_is_due && stalled < call.timeout - 1s &&
      (stalled >= warning || stalled < std::max<Seconds>(warning - 1s, kStallBeforeAsking))) {
    return std::nullopt;
  }
  const std::string text = fmt::format("rank {} has waited {:.3g} s in {}{}", health_.roster().rank, stalled.count(),
                                       name(call), tabulate_by_rank(survey(call, awaited)));
  if (stalled >= call.timeout)
    return Error(UNISONO_TIMED_OUT, text + "\nIf the job is only slow, raise UNISONO_TIMEOUT.");
  if (warning_is_due) log_.warn("{}", text);
  return std::nullopt;
}

void Watchdog::give_up(const Call& call) const {
  if (health_.failed()) return;
  try {
    throw;
  } catch (const Disagreement& seen) {
    health_.report(inquiry_.explain(call, seen));
  } catch (...) {
    const Error error = current_error();
    const bool names_ranks = error.status() == UNISONO_MISMATCH || error.status() == UNISONO_RANK_LOST ||
                             error.status() == UNISONO_TIMED_OUT;
    const Roster& roster = health_.roster();
    health_.report(names_ranks ? error
                               : Error(error.status(), fmt::format("{} failed in {}\n{}", roster.describe(roster.rank),
                                                                   name(call), error.what())));
  }
}

}  // namespace unisono::impl
