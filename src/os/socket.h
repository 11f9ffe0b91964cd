#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "os/address.h"
#include "os/descriptor.h"
#include "os/tls.h"

namespace unisono::impl {

// A stream socket that never blocks and never raises SIGPIPE. A broken connection is a state, not an exception, since
// only the caller knows whether it matters.
class Socket {
 public:
  // What TCP knows of a connection.
  struct Traffic {
    bool awaits_answer;  // To data or to a probe.
    bool is_held_up;     // Data waits to leave, though the peer has room for it.
    Seconds since_answer;
    Seconds round_trip;
    Seconds least_round_trip;  // Zero if none has been timed.
    uint64_t delivered;
    Seconds busy;  // In all, with something to deliver.
  };

  Socket() = default;
  static Socket listen(const Address& address);
  // Empty if the port is taken.
  static Socket listen_if_free(const Address& address);
  // Starts to connect. A failure shows in closed(), at once or at the first transfer.
  static Socket connect(const Address& address, const std::optional<IpAddress>& from = std::nullopt);

  // Shares a socket that someone else owns.
  static Socket duplicate(int descriptor);

  // Empty if nobody is waiting.
  [[nodiscard]] Socket accept() const;

  // Before the first transfer. Transfers then move nothing until they have brought TLS's handshake to its end.
  void encrypt(Tls::Role role, const Secret& secret) { tls_ = std::make_unique<Tls>(descriptor_.get(), role, secret); }
  // To tell a peer that does not encrypt why it is turned away.
  void send_in_the_clear(std::string_view bytes) const;
  [[nodiscard]] bool is_encrypted() const { return tls_ && tls_->is_established(); }
  // Lets TLS read more than is asked for. The user must then ask holds_input() before it sleeps.
  void read_ahead();
  [[nodiscard]] bool holds_input() const { return tls_ && tls_->holds_input(); }

  // Both return the bytes moved, which may be none. What was not sent must be offered again, unchanged.
  size_t send(std::string_view bytes);
  size_t receive(void* data, size_t capacity);

  // Has the system probe the peer's machine after each idle second.
  void keep_alive(bool is_on) const;
  // The peer will see the connection break, and not end.
  void reset_on_close() const;
  [[nodiscard]] Traffic traffic() const;

  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] std::string why_closed() const;
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] bool established() const { return peer_address().has_value(); }
  // The bytes that were sent, and that the peer's machine has not confirmed.
  [[nodiscard]] size_t unacknowledged() const;
  // Sends the confirmation that the system would hold back for some milliseconds.
  void acknowledge_now() const;
  [[nodiscard]] size_t unread() const;
  [[nodiscard]] Address own_address() const;
  [[nodiscard]] std::optional<Address> peer_address() const;
  [[nodiscard]] pollfd interest(bool writing = false) const;
  explicit operator bool() const { return bool(descriptor_); }

 private:
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  size_t account(ssize_t result);
  size_t account(const Tls& tls, size_t bytes);

  Descriptor descriptor_;
  std::unique_ptr<Tls> tls_;
  bool closed_ = false;
  int error_ = 0;
};

}  // namespace unisono::impl
