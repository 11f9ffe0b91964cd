#pragma once

#include <bit>
#include <span>
#include <vector>

namespace unisono::impl {

// A division of the ranks into those that share something: a host, a cache or a GPU. Domains are numbered in the order
// of their lowest ranks. Algorithms take them for hosts.
class Domains {
 public:
  // Ranks with equal labels are in one domain.
  explicit Domains(std::span<const int> labels);

  [[nodiscard]] int size() const { return int(domain_of_.size()); }
  [[nodiscard]] int count() const { return int(ranks_.size()); }
  [[nodiscard]] int of(int rank) const { return domain_of_[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_of(int domain) const { return ranks_[domain]; }
  [[nodiscard]] bool has_two_levels() const { return count() > 1 && count() < size(); }
  // The rank that speaks for a domain about the block that rank `block` owns.
  [[nodiscard]] int agent(int domain, int block) const {
    return of(block) == domain ? block : ranks_[domain][block % ranks_[domain].size()];
  }

 private:
  std::vector<int> domain_of_;
  std::vector<std::vector<int>> ranks_;
};

// All that an algorithm may know.
struct Team {
  const Domains& domains;
  int rank;
  int root = 0;
  bool in_place = false;  // This rank's own affair, so it must not change what is sent.
  // In a reduction over parts, each rank's first part and then their total. None stands for one part on each rank.
  std::span<const int> cuts{};
  int size = domains.size();

  [[nodiscard]] int first_part(int of_rank) const { return cuts.empty() ? of_rank : cuts[of_rank]; }
  [[nodiscard]] int after(int distance) const { return (rank + distance) % size; }
  [[nodiscard]] int before(int distance) const { return (rank + size - distance) % size; }
};

// The rounds that it takes to double from one to `count`.
constexpr int doublings(int count) { return int(std::bit_width(unsigned(count - 1))); }

// Where the reduction order splits the ranks from `first` up to `end`.
constexpr int split_point(int first, int end) { return first + int(std::bit_floor(unsigned(end - first - 1))); }

}  // namespace unisono::impl
