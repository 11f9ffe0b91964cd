#pragma once

#include "comm/communicator.h"

namespace unisono::impl {

// Only the listed ranks make a subset, so it has no number by which to compare it. But two ranks that wait for each
// other with different lists will wait for ever. While one of these exists, this rank shows its list, and looks for
// such a rank.
class SubsetWatch {
 public:
  SubsetWatch(Communicator& parent, std::span<const int> ranks);
  SubsetWatch(const SubsetWatch&) = delete;
  SubsetWatch& operator=(const SubsetWatch&) = delete;
  ~SubsetWatch();

  // Now and then while the subset is stuck. Ends the parent if it finds one.
  void look(Seconds stalled);

 private:
  void show(bool shown);

  Communicator& parent_;
  std::span<const int> ranks_;
  SubsetCall own_;
  bool is_shown_ = false;
  Stopwatch since_look_;
  std::map<int, std::pair<uint64_t, Stopwatch>> suspects_;  // With the digest of each one's list, and since when.
};

}  // namespace unisono::impl
