#include "transport/tcp_channel.h"

#include <climits>

#include "base/bytes.h"
#include "cpu/copies.h"

namespace unisono::impl {
namespace {

class TcpChannel final : public Channel {
 public:
  TcpChannel(Switchboard& switchboard, int peer, Lane lane) : switchboard_(switchboard), peer_(peer), lane_(lane) {
    switchboard.dial(peer, purpose_of(lane));
  }

  size_t send(std::span<const iovec> parts) override {
    return connected() ? socket_.send(parts.first(std::min<size_t>(parts.size(), IOV_MAX))) : 0;
  }

  // Short reads go through a buffer, so that a header and a small payload take one system call.
  size_t receive(std::byte* data, size_t capacity) override {
    if (unread_.empty()) {
      if (!connected()) return 0;
      if (capacity >= buffer_.size()) return socket_.receive(data, capacity);
      unread_ = std::span(buffer_).first(socket_.receive(buffer_.data(), buffer_.size()));
    }
    const size_t bytes = std::min(capacity, unread_.size());
    copy_plain(data, unread_.data(), bytes);
    unread_ = unread_.subspan(bytes);
    return bytes;
  }

  // Closing a socket with unread data resets it, which drops whatever the peer has not acknowledged.
  bool delivered() override {
    if (!socket_ || socket_.all_acknowledged()) return true;
    socket_.receive(buffer_.data(), buffer_.size());
    return socket_.closed();
  }

  [[nodiscard]] std::string problem() const override { return socket_.closed() ? socket_.why_closed() : ""; }

 private:
  bool connected() {
    if (!socket_) socket_ = switchboard_.take(peer_, lane_);
    return bool(socket_);
  }

  Switchboard& switchboard_;
  int peer_;
  Lane lane_;
  Socket socket_;
  std::array<std::byte, 4 * kKiB> buffer_{};
  std::span<std::byte> unread_;
};

}  // namespace

std::unique_ptr<Channel> open_tcp_channel(Switchboard& switchboard, int peer, Lane lane) {
  return std::make_unique<TcpChannel>(switchboard, peer, lane);
}

}  // namespace unisono::impl
