#include "membership/mismatch.h"

namespace unisono::impl {
namespace {

constexpr Seconds kLongestInquiry = 300ms;

}  // namespace

void compare_calls(const Membership& membership, int rank, const PeerStatus& other) {
  if (const std::optional<uint64_t> number = membership.local.own().history.recent().first_difference(other.calls))
    throw Disagreement(rank, *number, *other.calls.find(*number));
}

std::optional<Error> MismatchInquiry::advance() {
  const Roster& roster = membership_.roster;
  const RecentCalls own = membership_.local.own().history.recent();
  std::map<int, PeerStatus> statuses;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (rank != seen_.rank && !membership_.is_surveyed(rank)) continue;
    const PeerStatus& status = statuses[rank] = membership_.status(rank, 1ms);
    // What was seen may only be the trace of an earlier call, which nobody had confirmed.
    number_ = std::min(number_, own.first_difference(status.calls).value_or(number_));
  }

  std::vector<std::optional<Signature>> calls(roster.size());
  if (seen_.number == number_) calls[seen_.rank] = seen_.signature;
  bool complete = true;
  for (const auto& [rank, status] : statuses) {
    if (!calls[rank]) calls[rank] = status.calls.find(number_);
    complete &= calls[rank] || status.is_gone();
  }
  const bool shows_difference =
      std::ranges::any_of(calls, [&](const auto& call) { return call && call != calls[roster.rank]; });
  if (!(complete && shows_difference) && stopwatch_.elapsed() < kLongestInquiry) return std::nullopt;

  std::vector<std::string> texts(calls.size());
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (!calls[rank]) continue;
    texts[rank] = describe(*calls[rank]);
    if (std::count(calls.begin(), calls.end(), calls[rank]) == 1) texts[rank] += roster.whereabouts(rank);
  }
  return Error(UNISONO_MISMATCH,
               fmt::format("{}{} differs between ranks{}\nEvery rank must make the same calls in the same order.",
                           shows_difference ? "" : "a fan_in or fan_out before ", roster.name_call(number_),
                           tabulate_by_rank(texts)));
}

void confirm_last_calls(const Membership& membership) {
  const Roster& roster = membership.roster;
  const RecentCalls own = membership.local.own().history.recent();
  const std::optional<Signature> last = own.find(own.begun);
  // The root of short broadcasts runs ahead too, but only on one host, where looking costs nothing.
  if (!last || membership.failure.is_set() || (!roster.on_one_host() && !is_unconfirmed(last->collective))) return;
  try {
    for (const int rank : {(roster.rank + 1) % roster.size(), (roster.rank + roster.size() - 1) % roster.size()}) {
      std::ignore = membership.status(rank, 0s);
      for (const Stopwatch stopwatch;
           membership.remote && membership.remote->awaits_answer(rank) && stopwatch.elapsed() < kLongestInquiry;) {
        std::this_thread::sleep_for(50us);
      }
      compare_calls(membership, rank, membership.status(rank, Membership::kAnyAge));
    }
  } catch (const Disagreement& seen) {
    MismatchInquiry inquiry(membership, own.begun, seen);
    std::optional<Error> error;
    while (!(error = inquiry.advance())) std::this_thread::sleep_for(1ms);
    membership.failure.report(*error);
  }
}

}  // namespace unisono::impl
