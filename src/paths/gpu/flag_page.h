#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include "base/bytes.h"

namespace unisono::impl {

inline constexpr int kMostGpuLocalRanks = 64;

// A count that only grows, and for which streams wait. Its writer leaves the upper half alone unless that changes, so a
// release there ends every wait, now and later.
struct alignas(8) Counter {
  static constexpr uint32_t kReleased = 1U << 30;

  [[nodiscard]] uint64_t value() const { return both_halves() & ~(uint64_t{kReleased} << 32); }
  [[nodiscard]] bool lets_pass(uint64_t count) const { return both_halves() >= count; }
  void count_to(uint64_t count) {
    if (uint32_t(count) != 0) return std::atomic_ref(low).store(uint32_t(count));
    whole().store(count);
  }
  void release() { std::atomic_ref(high) |= kReleased; }

  uint32_t low;
  uint32_t high;

 private:
  [[nodiscard]] std::atomic_ref<uint64_t> whole() const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(const_cast<Counter*>(this)));
  }
  [[nodiscard]] uint64_t both_halves() const { return whole().load(); }
};

// Streams write only `value`, and wait on both halves at once.
struct alignas(8) Flag {
  std::atomic<uint32_t> value;
  std::atomic<uint32_t> released;
};

// One side clears `go`, sets `ready`, and waits for `go`. The other waits for `ready`, works, clears `ready`, and sets
// `go`. Nothing is counted, so a graph can replay it.
struct alignas(32) Handshake {
  Flag ready;
  Flag go;
  std::atomic<uint32_t> taken;

  void release() { ready.released = go.released = 1; }
};

// Host memory through which the streams of a host wait for each other. Kernels that spin would lose a time slice at
// every step, since processes take turns on a GPU.
struct alignas(4096) FlagPage {
  struct RankFlags {
    // The bits of `may_pass`. A failure clears the first before it releases anything.
    static constexpr uint32_t kIsSound = 1;
    static constexpr uint32_t kIsLetGo = 2;

    // These count the rounds of eager collectives.
    alignas(kCacheLine) Counter arrived;   // By the rank's stream.
    alignas(kCacheLine) Counter finished;  // By a leader's, after its work.
    alignas(kCacheLine) Counter agreed;    // By the host half of a call that went ahead.
    alignas(kCacheLine) Counter passed;    // By the stream, as the last thing in such a call.
    alignas(kCacheLine) Handshake replay;
    // The token of a captured call that the stream is in.
    std::atomic<uint32_t> waiting;
    std::atomic<uint32_t> replays_differ;
    std::atomic<uint64_t> finished_at_failure;  // Plus one.
    alignas(kCacheLine) std::atomic<uint32_t> may_pass;
    std::atomic<uint32_t> must_trap;
    alignas(kCacheLine) std::array<std::atomic<uint32_t>, 3> kernel;  // A KernelStatus.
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
