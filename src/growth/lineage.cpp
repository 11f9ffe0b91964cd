#include "growth/lineage.h"

#include <set>

namespace unisono::impl {

Lineage Lineage::of(std::span<const int> ranks) const {
  Lineage part{lobby, {}};
  if (!lobby) return part;
  for (const int rank : ranks) part.job_ranks.push_back(job_ranks[rank]);
  return part;
}

std::vector<std::optional<int>> number_newcomers(std::span<const int> job_ranks, std::span<const int> wishes,
                                                 int most_ranks) {
  std::set<int> taken(job_ranks.begin(), job_ranks.end());
  std::vector<std::optional<int>> numbers(wishes.size());
  for (size_t index = 0; index < wishes.size() && std::ssize(taken) < most_ranks; ++index) {
    if (wishes[index] >= 0 && taken.insert(wishes[index]).second) numbers[index] = wishes[index];
  }
  for (size_t index = 0; index < wishes.size() && std::ssize(taken) < most_ranks; ++index) {
    if (!numbers[index]) numbers[index] = *taken.insert(*taken.rbegin() + 1).first;
  }
  return numbers;
}

}  // namespace unisono::impl
