#pragma once

#include <poll.h>

#include <functional>
#include <span>
#include <utility>

#include "base/time.h"

namespace unisono::impl {

// Owns a file descriptor. A forked child closes its copy at once: a data loader must not keep a dead rank's sockets
// alive.
class Descriptor {
 public:
  Descriptor() = default;
  // `open` returns a new descriptor, or -1 with errno set. No fork can come between it and taking ownership.
  explicit Descriptor(const std::function<int()>& open);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Returns when one of `descriptors` is ready, after `timeout`, or on a signal.
void wait_for_any(std::span<pollfd> descriptors, Seconds timeout);

// Lets one thread end another's wait_for_any.
class Alarm {
 public:
  Alarm();
  void ring() const;
  void clear() const;
  [[nodiscard]] pollfd interest() const { return {descriptor_.get(), POLLIN, 0}; }

 private:
  Descriptor descriptor_;
};

}  // namespace unisono::impl
