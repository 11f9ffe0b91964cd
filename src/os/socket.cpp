#include "os/socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace unisono::impl {
namespace {

Descriptor open_socket(int family, int type) {
  return Descriptor([=] { return socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

// Failure is harmless: local sockets lack the TCP and IP options.
void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// BBR paces a flow by the rate that it last saw. The flows of a collective pause for each other, so it sees too little.
// Every process may choose Reno. Accepted connections inherit the listener's choice.
void avoid_pacing(const Descriptor& socket) {
  constexpr std::string_view kReplacement = "reno";
  std::array<char, 16> name{};
  socklen_t length = name.size() - 1;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &length);
  if (!std::string_view(name.data()).starts_with("bbr")) return;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kReplacement.data(), kReplacement.size());
}

size_t queue_length(const Descriptor& socket, unsigned long queue) {
  int bytes = 0;
  ioctl(socket.get(), queue, &bytes);
  return size_t(bytes);
}

}  // namespace

Socket Socket::listen(const Address& address) {
  Socket socket = listen_if_free(address);
  if (!socket) fail_system("listen on " + address.to_string(), EADDRINUSE);
  return socket;
}

Socket Socket::listen_if_free(const Address& address) {
  Descriptor socket = open_socket(address.family(), SOCK_STREAM);
  if (socket) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    avoid_pacing(socket);
    if (bind(socket.get(), address.get(), address.length()) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return Socket(std::move(socket));
    }
  }
  const int error = errno;
  if (error == EADDRINUSE) return {};
  fail_system("listen on " + address.to_string(), error);
}

Socket Socket::connect(const Address& address, const std::optional<IpAddress>& from) {
  Socket socket(open_socket(address.family(), SOCK_STREAM));
  if (!socket && errno != EAFNOSUPPORT) fail_system("open a socket");
  avoid_pacing(socket.descriptor_);
  const int number = socket.descriptor_.get();
  const Address source(from.value_or(kAnyIpv4), 0);
  if (from) set_option(socket.descriptor_, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (!socket || (from && bind(number, source.get(), source.length()) != 0) ||
      (::connect(number, address.get(), address.length()) != 0 && errno != EINPROGRESS)) {
    socket.closed_ = true;
    socket.error_ = errno;
  }
  // Where nobody listens on a port of this host, the system may choose that very port, and connect it to itself.
  if (!socket.closed_ && address.family() != AF_UNIX && socket.own_address() == address) {
    socket.reset_on_close();
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    std::ignore = ::connect(number, &nowhere, sizeof nowhere);
    socket.closed_ = true;
    socket.error_ = ECONNREFUSED;
  }
  set_option(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Socket Socket::duplicate(int descriptor) {
  return Socket(Descriptor([=] { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }));
}

Socket Socket::accept() const {
  Descriptor accepted([&] { return accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
  if (!accepted && (errno == EMFILE || errno == ENFILE)) fail_system("accept a connection");
  if (accepted) set_option(accepted, IPPROTO_TCP, TCP_NODELAY, 1);
  return Socket(std::move(accepted));
}

size_t Socket::account(ssize_t result) {
  if (result >= 0) return size_t(result);
  if (errno != EAGAIN && errno != EINTR && !closed_) {
    closed_ = true;
    error_ = errno;
  }
  return 0;
}

// That the other end speaks no TLS, or has another key, says more than a broken pipe.
size_t Socket::account(const Tls& tls, size_t bytes) {
  if (tls.has_ended() && (!closed_ || tls.error() != 0)) {
    closed_ = true;
    error_ = tls.error();
  }
  return bytes;
}

size_t Socket::send(std::string_view bytes) {
  if (tls_) return closed_ ? 0 : account(*tls_, tls_->send(bytes));
  return account(::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
}

void Socket::send_in_the_clear(std::string_view bytes) const {
  ::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

size_t Socket::receive(void* data, size_t capacity) {
  if (tls_) {
    return closed_ && !tls_->is_established()
               ? 0
               : account(*tls_, tls_->receive({static_cast<std::byte*>(data), capacity}));
  }
  const ssize_t result = recv(descriptor_.get(), data, capacity, MSG_DONTWAIT);
  if (result == 0 && capacity != 0) closed_ = true;
  return account(result);
}

void Socket::read_ahead() {
  if (tls_) tls_->read_ahead();
}

void Socket::keep_alive(bool is_on) const {
  constexpr int kMostProbes = 127;  // That the system allows.
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
  set_option(descriptor_, SOL_SOCKET, SO_KEEPALIVE, int(is_on));
}

void Socket::reset_on_close() const {
  const linger not_at_all{1, 0};
  setsockopt(descriptor_.get(), SOL_SOCKET, SO_LINGER, &not_at_all, sizeof not_at_all);
}

// Data that is unsent though the peer has room for it has found no route. A peer with no room is probed, and may skip
// one answer, since the system limits their rate.
Socket::Traffic Socket::traffic() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(descriptor_.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  const bool has_unsent = info.tcpi_notsent_bytes != 0;
  const bool has_no_route = has_unsent && info.tcpi_snd_wnd >= std::min(info.tcpi_notsent_bytes, info.tcpi_snd_mss);
  const bool has_room = info.tcpi_snd_wnd > uint64_t{info.tcpi_unacked + 1} * info.tcpi_snd_mss;
  return {.awaits_answer = info.tcpi_unacked != 0 || has_no_route || info.tcpi_probes > int(has_unsent),
          .is_held_up = has_unsent && has_room,
          .since_answer = info.tcpi_last_ack_recv * 1ms,
          .round_trip = info.tcpi_rtt * 1us,
          .least_round_trip = (info.tcpi_min_rtt != UINT32_MAX ? info.tcpi_min_rtt : 0) * 1us,
          .delivered = info.tcpi_bytes_acked,
          .busy = info.tcpi_busy_time * 1us};
}

std::string Socket::why_closed() const {
  if (tls_ && error_ == Tls::kTampered) return "Encrypted data was changed on the way";
  return error_ == 0 ? "Connection closed" : system_message(error_);
}

std::optional<Address> Socket::peer_address() const {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return getpeername(descriptor_.get(), address, &length) == 0 ? std::optional(Address(address, length)) : std::nullopt;
}

size_t Socket::unacknowledged() const { return queue_length(descriptor_, SIOCOUTQ); }

void Socket::acknowledge_now() const { set_option(descriptor_, IPPROTO_TCP, TCP_QUICKACK, 1); }

size_t Socket::unread() const { return queue_length(descriptor_, SIOCINQ); }

Address Socket::own_address() const {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (getsockname(descriptor_.get(), address, &length) != 0) fail_system("get a socket's address");
  return {address, length};
}

pollfd Socket::interest(bool writing) const {
  if (tls_ && !tls_->is_established()) writing = tls_->holds_output();
  return {descriptor_.get(), static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN), 0};
}

}  // namespace unisono::impl
