#include "transport/tcp_wire.h"

#include "base/bytes.h"

namespace unisono::impl {
namespace {

class TcpWire final : public Wire {
 public:
  TcpWire(Socket socket, Socket other_end)
      : out_(std::move(socket)), other_end_(std::move(other_end)), in_(other_end_ ? other_end_ : out_) {}

  // The system takes longer over a list of short parts than it takes to join them here.
  size_t send(std::span<const iovec> parts) override {
    std::array<char, 2 * kKiB> joined;
    size_t bytes = 0;
    for (const iovec& part : parts) {
      if (part.iov_len > joined.size() - bytes) return out_.send(parts);
      std::memcpy(joined.data() + bytes, part.iov_base, part.iov_len);
      bytes += part.iov_len;
    }
    return out_.send(std::string_view(joined.data(), bytes));
  }

  size_t receive(std::byte* data, size_t capacity) override { return in_.receive(data, capacity); }

  // Closing a socket with unread data resets it, which drops whatever the peer has not acknowledged.
  size_t unacknowledged() override { return other_end_ ? 0 : out_.unacknowledged(); }
  void acknowledge() override { in_.acknowledge_now(); }
  bool is_backed_up() override { return in_.unread() >= 16 * kKiB; }

  // With both ends here, only reading the one makes room at the other.
  [[nodiscard]] pollfd interest(bool writing) const override {
    return {in_.interest().fd, short(POLLIN | POLLRDHUP | (writing && !other_end_ ? POLLOUT : 0)), 0};
  }

  [[nodiscard]] std::string problem() const override {
    const Socket& suspect = in_.closed() ? in_ : out_;
    return suspect.closed() ? suspect.why_closed() : "";
  }

 private:
  Socket out_;
  Socket other_end_;
  Socket& in_;
};

}  // namespace

std::unique_ptr<Wire> make_tcp_wire(Socket socket, Socket other_end) {
  return std::make_unique<TcpWire>(std::move(socket), std::move(other_end));
}

}  // namespace unisono::impl
