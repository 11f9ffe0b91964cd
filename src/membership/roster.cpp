#include "membership/roster.h"

namespace unisono::impl {

int Roster::ranks_in_this_process() const {
  return int(std::ranges::count_if(members, [&](const auto& other) { return other->process == member(rank).process; }));
}

bool Roster::in_one_network() const {
  return std::ranges::all_of(members, [&](const auto& other) { return other->shares_network_with(member(rank)); });
}

int Roster::local_rank_of(int other) const {
  const auto found = std::lower_bound(local_ranks.begin(), local_ranks.end(), other);
  return found != local_ranks.end() && *found == other ? int(found - local_ranks.begin()) : -1;
}

std::string Roster::describe(int other) const {
  return fmt::format("rank {} (host {}, pid {})", other, member(other).host_name.view(), member(other).pid);
}

std::string Roster::whereabouts(int other) const {
  return fmt::format("    host {}, pid {}", member(other).host_name.view(), member(other).pid);
}

std::string Roster::name_call(uint64_t number) const { return fmt::format("call {} on {}", number, quoted_name); }

Error Roster::death_of(int other) const {
  if (quorum == Quorum::strict && local_rank_of(other) < 0) {
    return {UNISONO_RANK_LOST, fmt::format("{} is lost to {}: its connections have closed, and cannot be reopened",
                                           describe(other), quoted_name)};
  }
  return {UNISONO_RANK_LOST, fmt::format("{} died, or exited without destroying {}", describe(other), quoted_name)};
}

}  // namespace unisono::impl
