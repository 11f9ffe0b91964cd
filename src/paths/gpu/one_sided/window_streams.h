#pragma once

#include "base/time.h"
#include "paths/gpu/flag_page.h"

namespace unisono::impl {

// Puts a window's calls on the program's streams. Its counters lie on the window's board. Any thread may use it.
class WindowStreams {
 public:
  struct Count {
    Counter* counter = nullptr;
    uint64_t value = 0;
  };

  // In this order. Any part may be empty.
  struct Step {
    Count after{};
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    size_t bytes = 0;
    Count signal{};
    Count done{};
  };

  virtual ~WindowStreams() = default;

  virtual void enqueue(void* stream, const Step& step) = 0;
  // It has the timeout and the release of every wait of a stream.
  virtual void enqueue_wait(void* stream, int peer, Count signals, Seconds timeout) = 0;
};

}  // namespace unisono::impl
