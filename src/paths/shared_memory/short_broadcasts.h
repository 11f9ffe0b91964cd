#pragma once

#include "base/counters.h"
#include "control/health.h"
#include "engine/path.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// Short broadcasts on one host, in which the root runs ahead of the others. Each call is a turn, for which every rank
// posts its signature into a ring. Receivers wait for all posts, so none takes data from a mismatched call. The root
// waits too, unless it was also the root of the turn before; so of two ranks that both claim that role, one finds out.
class ShortBroadcasts final : public Path {
 public:
  static size_t bytes_for(int seats) { return size_t(seats) * sizeof(Seat); }
  static bool takes(const Call& call) {
    return call.collective == Collective::broadcast && call.block_bytes() <= kLongest;
  }
  ShortBroadcasts(std::byte* memory, const Health& health, Counters& counters);

  void start(const Call& call) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  [[nodiscard]] const char* name() const override { return "shared memory"; }
  void abandon() noexcept override {}

 private:
  static constexpr size_t kLongest = 4 * kKiB;
  // Fewer than the calls that Health remembers, so that a rank which is stuck on another path can still see why.
  static constexpr uint64_t kTurns = 16;

  struct Seat {
    std::array<Post, kTurns> posts;
    std::array<std::array<std::byte, kLongest>, kTurns> payloads;
  };

  [[nodiscard]] Post& post_of(int rank, uint64_t turn) const { return seats_[rank].posts[turn % kTurns]; }
  [[nodiscard]] bool has_posted(int rank) const {
    return post_of(rank, awaited_turn_).step.load(std::memory_order_acquire) >= awaited_turn_;
  }
  [[nodiscard]] std::byte* payload(uint64_t turn) const;
  bool all_posted();
  void post();

  Seat* seats_;
  const Health& health_;
  Counters& counters_;
  int rank_;
  int size_;
  const Call* call_ = nullptr;
  uint64_t turn_ = 0;
  uint64_t awaited_turn_ = 0;
  uint64_t posted_by_all_ = 0;
  int last_root_ = -1;
  bool runs_ahead_ = false;
};

}  // namespace unisono::impl
