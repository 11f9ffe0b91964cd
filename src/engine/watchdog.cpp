#include "engine/watchdog.h"

namespace unisono::impl {
namespace {

// Asking a rank on another host costs a connection, so short waits do without.
constexpr Seconds kStallBeforeAsking = 100ms;
// The reason for a broken connection, such as a death, is usually on its way by another route.
constexpr Seconds kStallBeforeBlamingConnection = 2s;
// A survey starts this far ahead of each message, so that the answers are in by then.
constexpr Seconds kSurveyLead = 1s;

const char* describe_status(const Call& call, const PeerStatus& status, bool awaited) {
  switch (status.presence) {
    case Presence::stopped: return "does not respond (stopped, or starved of CPU)";
    case Presence::unreachable: return "cannot be reached (a link is cut, or its host is down)";
    case Presence::left:
    case Presence::dead: return "";
    default:
      if (is_message(call.collective)) return "is alive, but has not made the matching call";
      if (status.calls.begun < call.number) return "is alive, but has not made this call";
      return awaited ? "is still in this call" : "";
  }
}

Seconds start_of_survey(Seconds message_time) { return std::max(message_time - kSurveyLead, kStallBeforeAsking); }

}  // namespace

std::string Watchdog::name(const Call& call) const {
  const Roster& roster = membership_.roster;
  if (!is_message(call.collective))
    return fmt::format("{}: {}", roster.name_call(call.number), describe(call.announced()));
  if (call.whole != nullptr) return fmt::format("{} on {}", describe(call.announced()), roster.quoted_name);
  const std::string what = call.peer == UNISONO_ANY_SOURCE ? describe(call.signature) + " from any source"
                                                           : describe(call.signature, call.peer);
  return fmt::format("{} with tag {} on {}", what, call.tag, roster.quoted_name);
}

// Ranks in one call cannot deadlock. So if calls differ, some rank waits directly for one in another call, and sees it
// here.
std::optional<Error> Watchdog::judge(const Call& call, int rank, Seconds stalled) const {
  const Roster& roster = membership_.roster;
  if (roster.local_rank_of(rank) < 0 && stalled < kStallBeforeAsking) return std::nullopt;
  // Each question wakes both processes, so a long wait asks less often.
  const Seconds age = std::clamp<Seconds>(stalled / 4, kStallBeforeAsking, 500ms);
  const PeerStatus status = membership_.status(rank, is_message(call.collective) ? Membership::kAnyAge : age);
  if (!is_message(call.collective)) compare_calls(membership_, rank, status);
  if (status.presence == Presence::dead) return roster.death_of(rank);
  // A rank may leave while the GPU still finishes the call that it made.
  if (status.presence == Presence::left &&
      (call.placement == Placement::host || is_message(call.collective) || status.calls.begun < call.number)) {
    return Error(UNISONO_RANK_LOST, fmt::format("{} destroyed its communicator without doing its part of {}",
                                                roster.describe(rank), name(call)));
  }
  std::optional<Error> problem = links_.problem(rank);
  if (!problem || problem->status() != UNISONO_RANK_LOST) return problem;
  if (stalled < kStallBeforeBlamingConnection) return std::nullopt;
  return Error(UNISONO_RANK_LOST, fmt::format("the connection from rank {} to {} broke in {}\n{}", roster.rank,
                                              roster.describe(rank), name(call), problem->what()));
}

// The culprit is often not the rank that this one waits for, but one that that rank waits for.
std::vector<std::string> Watchdog::survey(const Call& call, const std::vector<int>& awaited) const {
  const Roster& roster = membership_.roster;
  std::vector<std::string> states(roster.size());
  for (int rank = 0; rank < roster.size(); ++rank) {
    const bool is_awaited = std::binary_search(awaited.begin(), awaited.end(), rank);
    if (is_awaited || (!is_message(call.collective) && membership_.is_surveyed(rank))) {
      states[rank] = describe_status(call, membership_.status(rank), is_awaited);
    }
  }
  if (roster.size() - std::count(states.begin(), states.end(), "") > 8) return states;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (!states[rank].empty()) states[rank] += roster.whereabouts(rank);
  }
  return states;
}

Seconds Watchdog::time_to_next_check(Seconds timeout, Seconds stalled) {
  const Seconds warning = warning_delay(timeout);
  Seconds next = timeout;
  for (const Seconds moment : {start_of_survey(warning), warning, start_of_survey(timeout)}) {
    if (moment > stalled) next = std::min(next, moment);
  }
  return next - stalled;
}

bool Watchdog::is_about_to_time_out(const Call& call, Seconds stalled) {
  return stalled >= start_of_survey(call.timeout);
}

std::optional<Error> Watchdog::check_time(const Call& call, const std::vector<int>& awaited, Seconds stalled,
                                          Seconds last_stall) {
  const Seconds warning = warning_delay(call.timeout);
  // Thousands of messages may be waiting, and one warning tells it all.
  const bool warns =
      last_stall < warning && stalled >= warning && (!since_warning_ || since_warning_->elapsed() >= warning / 2);
  const bool is_over = stalled >= call.timeout;
  if (!warns && !is_over && stalled < start_of_survey(stalled < warning ? warning : call.timeout)) return std::nullopt;
  const std::vector<std::string> states = survey(call, awaited);
  if (!warns && !is_over) return std::nullopt;
  const std::string text = fmt::format("rank {} has waited {:.3g} s in {}{}", membership_.roster.rank, stalled.count(),
                                       name(call), tabulate_by_rank(states));
  if (is_over) return Error(UNISONO_TIMED_OUT, text + "\nIf the job is only slow, raise UNISONO_TIMEOUT.");
  log_.warn("{}", text);
  since_warning_.emplace();
  return std::nullopt;
}

std::optional<Error> Watchdog::examine(const Call& call, const std::vector<int>& awaited, Seconds stalled) {
  if (membership_.failure.is_set()) return membership_.failure.error();
  for (const int rank : awaited) {
    if (auto verdict = judge(call, rank, stalled)) return verdict;
  }
  return check_time(call, awaited, stalled, std::exchange(last_stall_, stalled));
}

void Watchdog::give_up(const Call& call) {
  if (membership_.failure.is_set()) return;
  try {
    throw;
  } catch (const Disagreement& seen) {
    inquiry_ = std::make_unique<MismatchInquiry>(membership_, call.number, seen);
  } catch (...) {
    const Error error = current_error();
    const bool names_ranks = error.status() == UNISONO_MISMATCH || error.status() == UNISONO_RANK_LOST ||
                             error.status() == UNISONO_TIMED_OUT;
    const Roster& roster = membership_.roster;
    membership_.failure.report(
        names_ranks ? error
                    : Error(error.status(), fmt::format("{} failed in {}\n{}", roster.describe(roster.rank), name(call),
                                                        error.what())));
  }
}

bool Watchdog::has_given_up() {
  if (membership_.failure.is_set()) return true;
  try {
    if (const std::optional<Error> error = inquiry_->advance()) membership_.failure.report(*error);
  } catch (...) {
    membership_.failure.report(current_error());
  }
  return membership_.failure.is_set();
}

}  // namespace unisono::impl
