#pragma once

#include "engine/boards.h"
#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// A rank has two boards, which take turns as its outboxes do, and for the same reason.
class LockstepBoards final : public Boards {
 public:
  static size_t bytes_for(int local_ranks) { return local_ranks > 1 ? 2 * size_t(local_ranks) * kStride : 0; }
  LockstepBoards(std::byte* memory, LocalCall& local) : memory_(memory), local_(local), lockstep_(local.lockstep) {}

  void begin(const Call& call) override {
    local_.choose_copies(call, 2 * payload_bytes(call, local_.membership.roster.size()));
    lockstep_.begin(call);
  }
  void show(size_t offset, const std::byte* from, size_t bytes) override {
    copy_ahead(board(lockstep_.rank(), posts_ + 1) + offset, from, bytes);
  }
  void post() override {
    ++posts_;
    lockstep_.post();
  }
  bool all_posted() override { return lockstep_.all_posted(); }
  [[nodiscard]] std::vector<int> missing() const override { return lockstep_.missing(); }
  [[nodiscard]] std::byte* of(int rank) const override {
    return board(local_.membership.roster.local_rank_of(rank), posts_);
  }
  void deliver(std::byte* to, const std::byte* from, size_t bytes) const override { local_.deliver(to, from, bytes); }

 private:
  // The odd lines keep the pieces that one reduction reads side by side in different cache sets.
  static constexpr size_t kStride = kBoardBytes + 3 * kCacheLine;

  [[nodiscard]] std::byte* board(int local_rank, uint64_t post) const {
    return memory_ + (2 * size_t(local_rank) + post % 2) * kStride;
  }

  std::byte* memory_;
  LocalCall& local_;
  Lockstep& lockstep_;
  uint64_t posts_ = 0;
};

}  // namespace unisono::impl
