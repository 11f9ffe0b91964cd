#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <string>

namespace unisono::impl {

// Collectives and messages are not ordered with each other, so each has channels of its own.
enum class Lane : uint8_t { collectives, messages };
inline constexpr size_t kLanes = 2;

// An ordered stream of bytes each way between two ranks. Nothing waits, and nothing keeps a caller's pointer. A peer
// that has gone only makes it fall silent: the control thread knows better why.
class Channel {
 public:
  virtual ~Channel() = default;

  // Both return the bytes moved, which may be none.
  virtual size_t send(std::span<const iovec> parts) = 0;
  virtual size_t receive(std::byte* data, size_t capacity) = 0;

  // Whether closing now would lose nothing that was sent.
  virtual bool delivered() { return true; }
  // Why it broke, if it did.
  [[nodiscard]] virtual std::string problem() const { return {}; }
};

// Drops the first `bytes` of `parts`.
inline void consume(std::span<iovec>& parts, size_t bytes) {
  for (; !parts.empty() && bytes >= parts.front().iov_len; parts = parts.subspan(1)) bytes -= parts.front().iov_len;
  if (bytes != 0)
    parts.front() = {static_cast<std::byte*>(parts.front().iov_base) + bytes, parts.front().iov_len - bytes};
}

}  // namespace unisono::impl
