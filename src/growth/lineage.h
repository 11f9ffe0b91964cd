#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace unisono::impl {

class Lobby;

// What a communicator hands on when it shrinks or grows. Only a job that can be joined has any.
//
// Ranks close up when one is lost, but each keeps its job rank: the number that it began with. They are ordered by it,
// so once every lost rank is replaced, all have their first numbers again.
struct Lineage {
  [[nodiscard]] Lineage of(std::span<const int> ranks) const;

  std::shared_ptr<Lobby> lobby;
  std::vector<int> job_ranks;  // Ascending.
};

// The job ranks of newcomers that have these `wishes`; nothing for those that there is no room for. A wish for a free
// number comes first. Any other newcomer follows all present.
std::vector<std::optional<int>> number_newcomers(std::span<const int> job_ranks, std::span<const int> wishes,
                                                 int most_ranks);

}  // namespace unisono::impl
