#pragma once

#include <array>
#include <cstdint>

#include "base/bytes.h"

namespace unisono::impl {

// One end's view of the slots that two ranks pass back and forth. A slot belongs to whoever received it last. Its lines
// are then in that one's cache, so refilling it costs no trip between cores, where a ring's lines cost one each.
class TradedSlots {
 public:
  using Number = uint8_t;
  static constexpr size_t kBytes = 16 * kKiB + kCacheLine;  // A power of two, and a header.
  static constexpr size_t kMostForEachEnd = 16;

  // Both ends give the same `homes`, each with `count` slots. This end begins with those of `own_home`.
  TradedSlots(std::array<std::byte*, 2> homes, size_t own_home, size_t count)
      : homes_(homes), next_unused_(own_home * kMostForEachEnd), end_of_unused_(next_unused_ + count) {}

  [[nodiscard]] std::byte* data(Number slot) const {
    return homes_[slot / kMostForEachEnd % 2] + slot % kMostForEachEnd * kBytes;
  }

  [[nodiscard]] bool has_any() const { return held_ != 0 || (next_unused_ != end_of_unused_ && is_busy()); }
  // The one that came last, since it is the warmest.
  Number take() { return held_ != 0 ? stack_[--held_] : Number(next_unused_++); }
  void keep(Number slot) { stack_[held_++] = slot; }

  // Unused slots take up no memory, and stay so unless much data also comes the other way.
  void count_received(size_t bytes) { received_ += bytes; }

 private:
  [[nodiscard]] bool is_busy() const { return received_ >= 64 * kKiB; }

  std::array<std::byte*, 2> homes_;
  size_t next_unused_;
  size_t end_of_unused_;
  uint64_t received_ = 0;
  size_t held_ = 0;
  std::array<Number, 2 * kMostForEachEnd> stack_{};
};

}  // namespace unisono::impl
