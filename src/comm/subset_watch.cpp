#include "comm/subset_watch.h"

#include <fmt/ranges.h>

#include "comm/parent_exchange.h"

namespace unisono::impl {
namespace {

constexpr Seconds kTimeBetweenLooks = 50ms;
// Another thread of either rank may be about to make the other's subset.
constexpr Seconds kLongestDifference = 1s;

std::string describe(const SubsetCall& call) {
  const auto shown = std::span(call.start).first(std::min<size_t>(call.length, call.start.size()));
  const std::string rest = std::ssize(shown) < call.length
                               ? fmt::format(", ... {} ranks with hash {:08x}", call.length, uint32_t(call.digest))
                               : "";
  return fmt::format("subset({}{})", fmt::join(shown, ", "), rest);
}

}  // namespace

SubsetWatch::SubsetWatch(Communicator& parent, std::span<const int> ranks)
    : parent_(parent), ranks_(ranks), own_{digest_of(ranks), std::ssize(ranks)} {
  std::copy_n(ranks.begin(), std::min(ranks.size(), own_.start.size()), own_.start.begin());
  for (const int rank : ranks) {
    if (size_t(rank) < own_.members.size()) own_.members.set(rank);
  }
  ++parent_.subsets_under_way();
}

// It is withdrawn before the count falls, so that no two threads ever publish at once.
SubsetWatch::~SubsetWatch() {
  show(false);
  --parent_.subsets_under_way();
}

void SubsetWatch::show(bool shown) {
  if (std::exchange(is_shown_, shown) != shown) parent_.membership().local.publish(shown ? own_ : SubsetCall{});
}

void SubsetWatch::look(Seconds stalled) {
  if (stalled < kTimeBetweenLooks || since_look_.elapsed() < kTimeBetweenLooks) return;
  since_look_ = {};
  // A rank that makes several at once is not held up by any one of them.
  show(parent_.subsets_under_way() == 1);
  const Membership& membership = parent_.membership();
  const Roster& roster = membership.roster;
  for (const int rank : ranks_) {
    if (!membership.is_surveyed(rank) && rank != ranks_.front()) continue;
    const std::optional<SubsetCall> theirs = membership.status(rank).subset;
    if (!is_shown_ || !theirs || theirs->digest == own_.digest || size_t(roster.rank) >= theirs->members.size() ||
        !theirs->members[roster.rank]) {
      suspects_.erase(rank);
      continue;
    }
    auto& [digest, since] = suspects_[rank];
    if (std::exchange(digest, theirs->digest) != theirs->digest) since = {};
    if (since.elapsed() < kLongestDifference) continue;
    std::vector<std::string> texts(roster.size());
    texts[roster.rank] = describe(own_) + roster.whereabouts(roster.rank);
    texts[rank] = describe(*theirs) + roster.whereabouts(rank);
    return membership.failure.report(
        {UNISONO_MISMATCH,
         fmt::format("a subset of {} differs between ranks{}\nEvery listed rank must give the same list.",
                     roster.quoted_name, tabulate_by_rank(texts))});
  }
}

}  // namespace unisono::impl
