#pragma once

#include <optional>

#include "os/socket.h"

namespace unisono::impl {

// For how long the machine at the other end of a socket has owed an acknowledgement. Its kernel gives those, so a
// process that is stopped is not silent.
class Silence {
 public:
  void sample(const Socket::Traffic& traffic) {
    constexpr Seconds kLongestDelay = 300ms;  // A machine may hold an acknowledgement back for 200 ms.
    const Seconds now = running_time();
    since_ = traffic.awaits_answer ? std::optional(std::max(since_.value_or(now), now - traffic.since_answer))
                                   : std::nullopt;
    const Seconds owed = now - since_.value_or(now);
    length_ = owed >= kLongestDelay + 2 * traffic.round_trip ? owed : 0s;
  }

  // Zero until it is beyond doubt.
  [[nodiscard]] Seconds length() const { return length_; }
  explicit operator bool() const { return length_ != 0s; }

 private:
  std::optional<Seconds> since_;
  Seconds length_{};
};

}  // namespace unisono::impl
