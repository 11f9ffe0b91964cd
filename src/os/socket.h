#pragma once

#include <sys/uio.h>

#include <span>
#include <string_view>

#include "os/address.h"
#include "os/descriptor.h"

namespace unisono::impl {

// A stream socket that never blocks and never raises SIGPIPE. A broken connection is a state, not an exception, since
// only the caller knows whether it matters.
class Socket {
 public:
  Socket() = default;
  static Socket listen(const Address& address);
  // Starts to connect. A failure shows in closed(), at once or at the first transfer.
  static Socket connect(const Address& address);

  // Shares a socket that someone else owns.
  static Socket duplicate(int descriptor);

  // Empty if nobody is waiting.
  [[nodiscard]] Socket accept() const;

  // Both return the bytes moved, which may be none.
  size_t send(std::span<const iovec> parts);
  size_t send(std::string_view bytes);
  size_t receive(void* data, size_t capacity);

  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] std::string why_closed() const;
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] bool established() const;
  // The bytes that were sent, and that the peer's machine has not confirmed.
  [[nodiscard]] size_t unacknowledged() const;
  // Sends the confirmation that the system would hold back for some milliseconds.
  void acknowledge_now() const;
  [[nodiscard]] size_t unread() const;
  [[nodiscard]] Address own_address() const;
  [[nodiscard]] pollfd interest(bool writing = false) const;
  explicit operator bool() const { return bool(descriptor_); }

 private:
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  size_t account(ssize_t result);

  Descriptor descriptor_;
  bool closed_ = false;
  int error_ = 0;
};

}  // namespace unisono::impl
