#pragma once

#include "base/bytes.h"
#include "os/futex.h"

namespace unisono::impl {

// Lets the ranks of a host sleep until a neighbour has news for them. Ringing costs one read while nobody sleeps.
//
// A ringer puts no fence between its news and that read, so it can miss a rank that is just lying down. A sleeper
// therefore keeps its first nap short; by the next one its flag is there for all to see.
class Doorbells {
 public:
  static size_t bytes_for(int seats) { return kCacheLine * (size_t(seats) + 1); }
  Doorbells(std::byte* memory, int seats) : words_(reinterpret_cast<Word*>(memory)), seats_(seats) {}

  // Look for news once more between these two.
  void prepare_to_sleep(int seat) const {
    if (asleep(seat).exchange(1) == 0) sleepers().fetch_add(1);
  }
  void sleep(int seat, Seconds longest) const { futex_wait(asleep(seat), 1, longest); }

  void ring(int seat) const {
    if (asleep(seat).load(std::memory_order_relaxed) == 0 || asleep(seat).exchange(0) == 0) return;
    sleepers().fetch_sub(1);
    futex_wake(asleep(seat));
  }

  void ring_all() const {
    if (sleepers().load(std::memory_order_relaxed) == 0) return;
    for (int seat = 0; seat < seats_; ++seat) ring(seat);
  }

 private:
  struct alignas(kCacheLine) Word {
    std::atomic<uint32_t> value;
  };

  [[nodiscard]] std::atomic<uint32_t>& sleepers() const { return words_[0].value; }
  [[nodiscard]] std::atomic<uint32_t>& asleep(int seat) const { return words_[seat + 1].value; }

  Word* words_;
  int seats_;
};

}  // namespace unisono::impl
