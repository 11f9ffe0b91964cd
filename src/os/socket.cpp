#include "os/socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "os/process.h"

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

Address box_address(uint64_t name) { return Address::local(fmt::format("unisono-{:016x}", name)); }

// A datagram of one word and one descriptor.
struct Parcel {
  Parcel() {
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  uint64_t key = 0;
  iovec part{&key, sizeof key};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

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

bool Socket::all_acknowledged() const {
  int bytes = 0;
  ioctl(descriptor_.get(), SIOCOUTQ, &bytes);
  return bytes == 0;
}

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

DescriptorBox::DescriptorBox() : label_{random_word(), random_word()}, socket_(open_socket(AF_UNIX, SOCK_DGRAM)) {
  const Address address = box_address(label_.name);
  if (!socket_ || bind(socket_.get(), address.get(), address.length()) != 0) fail_system("open a local socket");
}

bool DescriptorBox::deliver(const Label& label, const Descriptor& content) {
  // A socket per parcel, because unread datagrams count against their sender's buffer.
  const Descriptor sender = open_socket(AF_UNIX, SOCK_DGRAM);
  if (!sender) fail_system("open a local socket");
  const Address address = box_address(label.name);
  if (::connect(sender.get(), address.get(), address.length()) != 0) return false;
  Parcel parcel;
  parcel.key = label.key;
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int number = content.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  return sendmsg(sender.get(), &parcel.message, MSG_NOSIGNAL) >= 0;
}

Descriptor DescriptorBox::take() {
  constexpr int kMostStrangers = 1024;
  for (int attempt = 0; attempt < kMostStrangers; ++attempt) {
    Parcel parcel;
    ssize_t length = 0;
    Descriptor content([&] {
      int number = -1;
      length = recvmsg(socket_.get(), &parcel.message, MSG_CMSG_CLOEXEC);
      const cmsghdr* header = length < 0 ? nullptr : CMSG_FIRSTHDR(&parcel.message);
      if (header != nullptr && header->cmsg_type == SCM_RIGHTS) std::memcpy(&number, CMSG_DATA(header), sizeof number);
      return number;
    });
    if (length < 0) break;
    if (parcel.key != label_.key) continue;
    if (!content) fail_system("receive shared memory", EMFILE);
    return content;
  }
  fail_system("receive shared memory", ENOMSG);
}

}  // namespace unisono::impl
