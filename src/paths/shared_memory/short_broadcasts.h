#pragma once

#include "base/counters.h"
#include "engine/path.h"
#include "membership/membership.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// Short broadcasts on one host, in which the root runs ahead of the others. Each call is a turn, for which every rank
// posts its signature into a ring. Receivers wait for all posts, so none takes data from a mismatched call. The root
// waits too, unless it was also the root of the turn before; so of two ranks that both claim that role, one finds out.
// Where the root moves from call to call, it leaves that wait as the remainder with which its next call begins.
class ShortBroadcasts final : public Path, Remainder {
 public:
  static size_t bytes_for(int local_ranks) { return packed_bytes(local_ranks) + local_ranks * kRankBytes; }
  ShortBroadcasts(std::byte* memory, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override { return true; }

 private:
  // Fewer than the calls that a rank's history holds, so that one which is stuck on another path can still see why.
  static constexpr uint64_t kTurns = 16;
  // A root has a ring of payloads for each of these lengths, so that shorter ones touch fewer pages.
  static constexpr std::array<size_t, 3> kPayloadLengths{256, kKiB, kLongestShortBroadcast};
  static constexpr size_t kRankBytes =
      kTurns * (sizeof(Post) + kPayloadLengths[0] + kPayloadLengths[1] + kPayloadLengths[2]);

  static size_t packed_bytes(int local_ranks) { return round_up(local_ranks * kTurns * sizeof(Post), 4 * kKiB); }
  // A rank's posts, and behind them its payloads.
  [[nodiscard]] Post* part_of(int rank) const { return reinterpret_cast<Post*>(parts_ + rank * kRankBytes); }
  [[nodiscard]] Post& post_of(int rank, uint64_t turn) const {
    if (turn < kStepsWithPackedPosts) [[unlikely]]
      return packed_[turn % kTurns * size_ + rank];
    return part_of(rank)[turn % kTurns];
  }
  [[nodiscard]] bool has_posted(int rank) const {
    return post_of(rank, awaited_turn_).step.load(std::memory_order_acquire) >= awaited_turn_;
  }
  [[nodiscard]] std::byte* payload(int root, uint64_t turn, size_t bytes) const;
  [[nodiscard]] size_t compare_posts() const;
  bool all_posted();
  void post();
  bool confirm_and_receive();
  bool finish() override;

  Post* packed_;
  std::byte* parts_;
  const Membership& membership_;
  Counters& counters_;
  Remainder*& remainder_;
  int rank_;
  int size_;
  const Call* call_ = nullptr;
  uint64_t turn_ = 0;
  uint64_t awaited_turn_ = 0;
  uint64_t posted_by_all_ = 0;
  Stamp stamp_ = 0;  // These two outlast the call.
  Signature signature_;
  bool root_has_moved_ = false;
  bool runs_ahead_ = false;
  bool leaves_ = false;
};

}  // namespace unisono::impl
