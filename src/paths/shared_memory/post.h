#pragma once

#include <array>
#include <atomic>

#include "base/bytes.h"
#include "base/call.h"

namespace unisono::impl {

// What a rank shows the others for one step of a call. Processors fetch lines in pairs.
struct alignas(2 * kCacheLine) Post {
  static constexpr size_t kNoteBytes = 32;

  // The note, and any other payload, must be written first.
  void publish(uint64_t new_step, uint64_t number, const Signature& announced) {
    call_number = number;
    signature = announced;
    step.store(new_step, std::memory_order_release);
  }
  [[nodiscard]] bool is_for(uint64_t number, const Signature& announced) const {
    return signature == announced && call_number == number;
  }

  std::atomic<uint64_t> step;
  uint64_t call_number;
  Signature signature;
  std::array<std::byte, kNoteBytes> note;
};

}  // namespace unisono::impl
