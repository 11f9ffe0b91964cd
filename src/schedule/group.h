#pragma once

#include <bit>
#include <span>
#include <vector>

namespace unisono::impl {

// Which ranks share memory. Hosts are numbered in the order of their lowest ranks.
class Topology {
 public:
  // Ranks with equal labels are on one host.
  explicit Topology(std::span<const int> labels);

  [[nodiscard]] int size() const { return int(host_of_.size()); }
  [[nodiscard]] int host_count() const { return int(hosts_.size()); }
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_of(int host) const { return hosts_[host]; }
  [[nodiscard]] bool has_two_levels() const { return host_count() > 1 && host_count() < size(); }

 private:
  std::vector<int> host_of_;
  std::vector<std::vector<int>> hosts_;
};

// All that an algorithm may know.
struct Group {
  const Topology& topology;
  int rank;
  int root = 0;
  bool in_place = false;  // This rank's own affair, so it must not change what is sent.
  int size = topology.size();

  [[nodiscard]] int after(int distance) const { return (rank + distance) % size; }
  [[nodiscard]] int before(int distance) const { return (rank + size - distance) % size; }
};

// The rounds that it takes to double from one to `count`.
constexpr int doublings(int count) { return int(std::bit_width(unsigned(count - 1))); }

// Where the reduction order splits the ranks from `first` up to `end`.
constexpr int split_point(int first, int end) { return first + int(std::bit_floor(unsigned(end - first - 1))); }

}  // namespace unisono::impl
