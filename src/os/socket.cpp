#include "os/socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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
  fail_system("listen on " + address.to_string(), error);
}

Socket Socket::connect(const Address& address) {
  Socket socket(open_socket(address.family(), SOCK_STREAM));
  if (!socket && errno != EAFNOSUPPORT) fail_system("open a socket");
  avoid_pacing(socket.descriptor_);
  if (!socket || (::connect(socket.descriptor_.get(), address.get(), address.length()) != 0 && errno != EINPROGRESS)) {
    socket.closed_ = true;
    socket.error_ = errno;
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

size_t Socket::send(std::span<const iovec> parts) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  return account(sendmsg(descriptor_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

size_t Socket::send(std::string_view bytes) {
  return account(::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
}

size_t Socket::receive(void* data, size_t capacity) {
  const ssize_t result = recv(descriptor_.get(), data, capacity, MSG_DONTWAIT);
  if (result == 0 && capacity != 0) closed_ = true;
  return account(result);
}

std::string Socket::why_closed() const { return error_ == 0 ? "Connection closed" : system_message(error_); }

bool Socket::established() const {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  return getpeername(descriptor_.get(), reinterpret_cast<sockaddr*>(&storage), &length) == 0;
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
  return {descriptor_.get(), static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN), 0};
}

}  // namespace unisono::impl
