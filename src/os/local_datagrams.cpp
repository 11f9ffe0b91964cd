#include "os/local_datagrams.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "os/address.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

Address address_named(uint64_t name) { return Address::local(fmt::format("unisono-{:016x}", name)); }

Descriptor open_datagram_socket() {
  Descriptor socket([] { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) fail_system("open a local socket");
  return socket;
}

Descriptor bind_datagram_socket(uint64_t name) {
  Descriptor socket = open_datagram_socket();
  const Address address = address_named(name);
  if (bind(socket.get(), address.get(), address.length()) != 0) fail_system("name a local socket");
  return socket;
}

// A datagram of one word, a note and one descriptor.
struct DescriptorDatagram {
  explicit DescriptorDatagram(std::span<const std::byte> note)
      : parts{{{&key, sizeof key}, {const_cast<std::byte*>(note.data()), note.size()}}} {
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  uint64_t key = 0;
  std::array<iovec, 2> parts;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

}  // namespace

DescriptorBox::DescriptorBox() : label_{random_word(), random_word()}, socket_(bind_datagram_socket(label_.name)) {}

bool DescriptorBox::deliver(const Label& label, const Descriptor& content) {
  const std::optional<bool> is_delivered = try_deliver(label, content);
  if (!is_delivered) fail_system("hand out shared memory", EMFILE);
  return *is_delivered;
}

std::optional<bool> DescriptorBox::try_deliver(const Label& label, const Descriptor& content,
                                               std::span<const std::byte> note) {
  // A socket for each, because unread datagrams count against their sender's buffer.
  const Descriptor sender = open_datagram_socket();
  const Address address = address_named(label.name);
  DescriptorDatagram datagram(note);
  datagram.key = label.key;
  datagram.message.msg_name = const_cast<sockaddr*>(address.get());
  datagram.message.msg_namelen = address.length();
  cmsghdr* header = CMSG_FIRSTHDR(&datagram.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int number = content.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  if (sendmsg(sender.get(), &datagram.message, MSG_NOSIGNAL) >= 0) return true;
  return errno == ETOOMANYREFS ? std::nullopt : std::optional(false);
}

bool DescriptorBox::offer(const Label& label, const Descriptor& content, std::span<const std::byte> note) {
  const std::optional<bool> is_delivered = try_deliver(label, content, note);
  if (is_delivered == false && errno != EAGAIN) fail_system("hand memory to another rank");
  return is_delivered.value_or(false);
}

Descriptor DescriptorBox::take() {
  Descriptor content = take_if_any({});
  if (!content) fail_system("receive shared memory", ENOMSG);
  return content;
}

Descriptor DescriptorBox::take_if_any(std::span<std::byte> note) {
  constexpr int kMostStrangers = 1024;
  for (int attempt = 0; attempt < kMostStrangers; ++attempt) {
    DescriptorDatagram datagram(note);
    ssize_t length = 0;
    Descriptor content([&] {
      int number = -1;
      length = recvmsg(socket_.get(), &datagram.message, MSG_CMSG_CLOEXEC);
      const cmsghdr* header = length < 0 ? nullptr : CMSG_FIRSTHDR(&datagram.message);
      if (header != nullptr && header->cmsg_type == SCM_RIGHTS) std::memcpy(&number, CMSG_DATA(header), sizeof number);
      return number;
    });
    if (length < 0) break;
    if (datagram.key != label_.key) continue;
    if (!content) fail_system("receive shared memory", EMFILE);
    return content;
  }
  return {};
}

WakeSocket::WakeSocket() : name_(random_word()), socket_(bind_datagram_socket(name_)) {}

bool WakeSocket::send(uint64_t name, uint64_t word) const {
  const Address address = address_named(name);
  return sendto(socket_.get(), &word, sizeof word, MSG_NOSIGNAL, address.get(), address.length()) >= 0;
}

std::optional<uint64_t> WakeSocket::receive() const {
  uint64_t word = 0;
  return recv(socket_.get(), &word, sizeof word, 0) >= 0 ? std::optional(word) : std::nullopt;
}

}  // namespace unisono::impl
