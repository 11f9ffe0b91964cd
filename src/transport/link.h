#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/progress.h"

namespace unisono::impl {

// Collectives and messages are not ordered with each other, so each has links of its own.
enum class Lane : uint8_t { collectives, messages };
inline constexpr size_t kLanes = 2;

// An ordered stream of bytes each way between two ranks. One send and one receive can be posted at a time, and the two
// ends need not cut the stream alike. Nothing waits. A peer that has gone only makes the link fall silent: the monitor
// thread knows better why.
//
// One thread at a time uses a link, but others may move its data. So what is posted belongs to the link until a test
// has said that it is done, or until cancel().
class Link {
 public:
  virtual ~Link() = default;

  // The link also uses up the array.
  void post_send(std::span<iovec> parts) { unsent_ = parts; }
  void post_receive(std::span<std::byte> room) { unfilled_ = room; }

  // What is posted begins to move at its first test. With nothing posted, both say `done`.
  virtual Progress test_send() = 0;
  virtual Progress test_receive() = 0;

  // Short cuts for a link in memory, where a transfer costs no system call. With no send posted, the first sends all
  // or nothing. The other two show and take what has arrived in one piece, ahead of any posted receive.
  virtual bool send_at_once(std::span<iovec> /*parts*/) { return false; }
  virtual std::span<const std::byte> peek() { return {}; }
  virtual void skip(size_t /*bytes*/) {}

  // Lets go of what is posted. The stream is of no use afterwards.
  virtual void cancel() noexcept {
    unsent_ = {};
    unfilled_ = {};
  }

  // Before the user sleeps: sees to it that its doorbell rings when something that is posted moves.
  virtual void arm() {}
  // Whether this process could end now, and nothing that was sent would be lost.
  virtual bool delivered() { return true; }
  // Why it cannot go on, if so.
  [[nodiscard]] virtual std::optional<Error> problem() const { return std::nullopt; }

 protected:
  std::span<iovec> unsent_;        // NOLINT(readability-identifier-naming)
  std::span<std::byte> unfilled_;  // NOLINT(readability-identifier-naming)
};

// Drops the first `bytes` of `parts`.
inline void consume(std::span<iovec>& parts, size_t bytes) {
  for (; !parts.empty() && bytes >= parts.front().iov_len; parts = parts.subspan(1)) bytes -= parts.front().iov_len;
  if (bytes != 0)
    parts.front() = {static_cast<std::byte*>(parts.front().iov_base) + bytes, parts.front().iov_len - bytes};
}

constexpr Progress progress_of(bool is_done, bool has_moved) {
  if (is_done) return Progress::done;
  return has_moved ? Progress::moved : Progress::stuck;
}

}  // namespace unisono::impl
