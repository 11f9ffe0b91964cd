#include "route/launch_order.h"

#include <algorithm>
#include <map>

namespace unisono::impl {

std::vector<size_t> launch_levels(std::span<const GroupedCall> calls) {
  using Place = std::pair<uint64_t, size_t>;
  std::map<std::pair<uint64_t, int>, size_t> collectives_so_far;
  std::vector<Place> places;
  places.reserve(calls.size());
  for (const auto& [communicator, rank, is_message] : calls)
    places.emplace_back(communicator, is_message ? SIZE_MAX : collectives_so_far[{communicator, rank}]++);
  std::vector<Place> distinct = places;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  std::vector<size_t> levels(calls.size());
  std::ranges::transform(places, levels.begin(), [&](const Place& place) {
    return std::ranges::lower_bound(distinct, place) - distinct.begin();
  });
  return levels;
}

}  // namespace unisono::impl
