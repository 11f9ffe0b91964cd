#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "os/socket.h"

namespace unisono::impl {

// Two sockets that are joined through the test, as through a proxy: what it has taken is acknowledged, but may never
// arrive.
class Relay {
 public:
  Relay() {
    const Socket listener = Socket::listen(Address(kLoopback, 0));
    for (size_t side = 0; side < 2; ++side) {
      ends[side] = Socket::connect(listener.own_address());
      pollfd interest = listener.interest();
      wait_for_any({&interest, 1}, 30s);
      inner_[side] = listener.accept();
      if (!inner_[side]) throw std::runtime_error("no connection over loopback");
    }
  }

  // Takes what `side` has sent into held[side].
  void collect(size_t side) {
    std::array<char, 65536> buffer;
    held[side].append(buffer.data(), inner_[side].receive(buffer.data(), buffer.size()));
  }
  void deliver(size_t side, size_t most = SIZE_MAX) {
    held[side].erase(0, inner_[1 - side].send(std::string_view(held[side]).substr(0, most)));
  }
  void pass_all() {
    for (size_t side = 0; side < 2; ++side) {
      collect(side);
      deliver(side);
    }
  }

  std::array<Socket, 2> ends;
  std::array<std::string, 2> held;

 private:
  std::array<Socket, 2> inner_;
};

// Returns whether it came true in time.
inline bool eventually(const std::function<bool()>& is_so) {
  for (const Stopwatch stopwatch; stopwatch.elapsed() < 30s;) {
    if (is_so()) return true;
  }
  return false;
}

}  // namespace unisono::impl
