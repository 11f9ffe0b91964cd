#pragma once

#include <functional>

#include "base/bytes.h"
#include "os/futex.h"
#include "transport/link.h"

namespace unisono::impl {

// Lets the ranks of a host sleep until there is news for them on a lane. Ringing costs one read while nobody sleeps.
// A caller's thread sleeps on its rank's word. The progress thread serves many ranks, and so is woken by other means.
//
// A ringer puts no fence between its news and that read, so it can miss a rank that is just lying down. A sleeper
// therefore keeps its first nap short; by the next one its flag is there for all to see.
class Doorbells {
 public:
  enum class Sleeper : uint8_t { caller, progress_thread };
  using WakeProgressThread = std::function<void(int local_rank)>;

  static size_t bytes_for(int local_ranks) { return kCacheLine * (size_t(local_ranks) + 1); }
  Doorbells(std::byte* memory, int local_ranks, WakeProgressThread wake)
      : lines_(reinterpret_cast<Line*>(memory)), local_ranks_(local_ranks), wake_progress_thread_(std::move(wake)) {}

  // Look for news once more between these two.
  void arm(int local_rank, Lane lane, Sleeper sleeper) const {
    if ((flags(local_rank).fetch_or(flag(lane, sleeper)) & flags_of(lane)) == 0) sleepers(lane).fetch_add(1);
  }
  // Returns at once unless the caller is still armed for `lane`, and for the other too if `both_lanes`.
  void sleep(int local_rank, Lane lane, bool both_lanes, Seconds longest) const {
    const uint32_t needed = both_lanes ? kCallerFlags : flag(lane, Sleeper::caller);
    if (const uint32_t seen = flags(local_rank); (seen & needed) == needed)
      futex_wait(flags(local_rank), seen, longest);
  }

  void ring(int local_rank, Lane lane) const {
    if ((flags(local_rank).load(std::memory_order_relaxed) & flags_of(lane)) != 0) wake(local_rank, lane);
  }

  void ring_all(Lane lane = Lane::collectives) const {
    if (sleepers(lane).load(std::memory_order_relaxed) == 0) return;
    for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) ring(local_rank, lane);
  }

 private:
  static constexpr uint32_t kCallerFlags = 0b11;

  struct alignas(kCacheLine) Line {
    std::array<std::atomic<uint32_t>, kLanes> words;
  };

  static constexpr uint32_t flag(Lane lane, Sleeper sleeper) { return 1U << (size_t(sleeper) * kLanes + size_t(lane)); }
  static constexpr uint32_t flags_of(Lane lane) {
    return flag(lane, Sleeper::caller) | flag(lane, Sleeper::progress_thread);
  }
  [[nodiscard]] std::atomic<uint32_t>& sleepers(Lane lane) const { return lines_[0].words[size_t(lane)]; }
  [[nodiscard]] std::atomic<uint32_t>& flags(int local_rank) const { return lines_[local_rank + 1].words[0]; }

  [[gnu::noinline]] void wake(int local_rank, Lane lane) const {
    const uint32_t taken = flags(local_rank).fetch_and(~flags_of(lane)) & flags_of(lane);
    if (taken != 0) sleepers(lane).fetch_sub(1);
    if ((taken & kCallerFlags) != 0) futex_wake(flags(local_rank));
    if ((taken & ~kCallerFlags) != 0) wake_progress_thread_(local_rank);
  }

  Line* lines_;
  int local_ranks_;
  WakeProgressThread wake_progress_thread_;
};

// One rank's, for one lane.
struct Doorbell {
  void ring() const { doorbells->ring(local_rank, lane); }

  const Doorbells* doorbells;
  int local_rank;
  Lane lane;
};

}  // namespace unisono::impl
