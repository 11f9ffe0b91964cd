#include "membership/local_ranks.h"

namespace unisono::impl {

// In this order, since a rank that leaves in good order says so before its process may end.
bool LocalRanks::is_dead(int local_rank) const {
  return liveness_.is_dead(entry_of(local_rank)) && !states_[local_rank].has_left;
}

PeerStatus LocalRanks::status(int local_rank) const {
  const State& state = states_[local_rank];
  const RareState& rare = rare_[local_rank];
  PeerStatus status;
  if (liveness_.is_silent(entry_of(local_rank))) status.presence = Presence::stopped;
  // Before its state is read, so that the state of a rank that is gone is its last.
  if (state.has_left) status.presence = Presence::left;
  if (is_dead(local_rank)) status.presence = Presence::dead;
  status.calls = state.history.recent();
  status.shrink = state.has_shrink_state ? rare.shrink.load(rare.shrink.version()) : ShrinkState{};
  if (state.has_subset) status.subset = rare.subset.load(rare.subset.version());
  return status;
}

void LocalRanks::publish(const ShrinkState& state) const {
  Published<ShrinkState>& place = rare_[roster_.local_rank].shrink;
  // A rank that dies in the middle of a store leaves its last state unknown, so there are no needless ones.
  if (const std::optional<ShrinkState> shown = place.load(place.version());
      shown && bytes_of(*shown) == bytes_of(state))
    return;
  place.store(place.version() + 1, state);
  own_.has_shrink_state = true;
}

void LocalRanks::publish(const SubsetCall& subset) const {
  Published<SubsetCall>& place = rare_[roster_.local_rank].subset;
  if (subset.digest != 0) place.store(place.version() + 1, subset);
  own_.has_subset = subset.digest != 0;
}

void LocalRanks::plead_with(int local_rank) const {
  const uint64_t bit = uint64_t{1} << roster_.local_rank % 64;
  if ((states_[local_rank].pleas[roster_.local_rank / 64].fetch_or(bit) & bit) == 0) alert(local_rank);
}

bool LocalRanks::has_pleas() const {
  return std::ranges::any_of(own_.pleas, [](const std::atomic<uint64_t>& word) { return word != 0; });
}

std::vector<int> LocalRanks::take_pleas() const {
  std::vector<int> pleaders;
  for (int first = 0; first < roster_.local_size(); first += 64) {
    for (uint64_t bits = own_.pleas[first / 64].exchange(0); bits != 0; bits &= bits - 1)
      pleaders.push_back(first + std::countr_zero(bits));
  }
  return pleaders;
}

}  // namespace unisono::impl
