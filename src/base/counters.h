#pragma once

#include <array>
#include <atomic>

#include "base/call.h"

namespace unisono::impl {

// What unisono_comm_counter reports. A rank has a set for collectives and one for messages, so each has one writer.
class Counters {
 public:
  void add(unisono_counter counter, uint64_t amount) {
    values_[counter].store(read(counter) + amount, std::memory_order_relaxed);
  }

  [[nodiscard]] uint64_t read(unisono_counter counter) const {
    return unsigned(counter) < values_.size() ? values_[counter].load(std::memory_order_relaxed) : 0;
  }

 private:
  std::array<std::atomic<uint64_t>, UNISONO_DEVICE_TO_HOST_BYTES + 1> values_{};
};

}  // namespace unisono::impl
