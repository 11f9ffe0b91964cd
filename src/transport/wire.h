#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace unisono::impl {

// An ordered stream of bytes each way between two processes. Nothing waits.
class Wire {
 public:
  virtual ~Wire() = default;

  // Both return the bytes moved, which may be none. What was not sent must be offered again, unchanged.
  virtual size_t send(std::span<const iovec> parts) = 0;
  virtual size_t receive(std::byte* data, size_t capacity) = 0;

  // The same, but the wire may go on using the memory if nothing has moved yet. The next call must then name the same.
  virtual size_t send_in_place(std::span<const iovec> parts) { return send(parts); }
  virtual size_t receive_in_place(std::byte* data, size_t capacity) { return receive(data, capacity); }
  // They end such a use, and may wait a moment for that. The stream goes on where it was, or breaks.
  virtual void let_go_of_sent() {}
  virtual void let_go_of_room() {}

  // How many of the latest bytes would be lost if this process ended now.
  virtual size_t unacknowledged() = 0;
  // Tells the other end without delay what has arrived.
  virtual void acknowledge() {}
  // Whether so much lies unread that it may hold up the other end.
  virtual bool is_backed_up() = 0;
  // Whether something can be received that will wake no descriptor.
  [[nodiscard]] virtual bool holds_input() const { return false; }
  // Whether nothing can be sent until more has been received.
  [[nodiscard]] virtual bool needs_reading() const { return false; }
  // What to sleep on, if the wire has descriptors of its own.
  virtual void add_interests(std::vector<pollfd>& /*interests*/, bool /*writing*/) const {}
  // Why it broke, if it did. What had arrived by then can still be received.
  [[nodiscard]] virtual std::string problem() const = 0;
};

}  // namespace unisono::impl
