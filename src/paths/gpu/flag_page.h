#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include "base/bytes.h"

namespace unisono::impl {

inline constexpr int kMostGpuLocalRanks = 64;

// Host memory through which the streams of a host wait for each other. Kernels that spin would lose a time slice at
// every step, since processes take turns on a GPU.
struct alignas(4096) FlagPage {
  // Streams write only `value`, and wait on both halves at once. So `released` ends every wait, now and later.
  struct alignas(8) Flag {
    std::atomic<uint32_t> value;
    std::atomic<uint32_t> released;
  };

  // One side clears `go`, sets `ready`, and waits for `go`. The other waits for `ready`, works, clears `ready`, and
  // sets `go`. Nothing is counted, so a graph can replay it.
  struct Handshake {
    Flag ready;
    Flag go;
    std::atomic<uint32_t> taken;

    void release() { ready.released = go.released = 1; }
  };

  struct RankFlags {
    // Eager rounds take fewer steps. A follower writes the round's phase to `ready`, and waits for it in its leader's
    // `done`. Nobody can be two rounds ahead, so two phases suffice.
    alignas(kCacheLine) Flag ready;
    alignas(kCacheLine) Flag done;
    alignas(kCacheLine) Handshake replay;
    // The token of a call that the stream is in, where no thread has seen the other ranks enqueue theirs.
    std::atomic<uint32_t> waiting;
    std::atomic<uint32_t> replays_differ;
    std::array<Handshake, 512> messages;
  };

  // Only so much of it exists.
  static size_t bytes_for(int local_ranks) {
    return round_up(kCacheLine + std::min(local_ranks, kMostGpuLocalRanks) * sizeof(RankFlags), alignof(FlagPage));
  }

  alignas(kCacheLine) std::atomic<uint32_t> cancelled;  // Kernels that start after this is set touch nothing.
  std::array<RankFlags, kMostGpuLocalRanks> ranks;
};

// Tokens are never zero, and leave the top bit free.
inline constexpr uint32_t kMessageToken = 0x7fffffff;
constexpr uint32_t token_of(uint64_t call_number) { return uint32_t((call_number - 1) % (kMessageToken - 1)) + 1; }

}  // namespace unisono::impl
