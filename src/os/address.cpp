#include "os/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "os/descriptor.h"

namespace unisono::impl {
namespace {

constexpr size_t kAbstractNameOffset = offsetof(sockaddr_un, sun_path) + 1;
constexpr size_t kIpv4Offset = 12;

int look_up(const std::string& host, uint16_t port, int flags, std::vector<Address>& addresses) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) return error;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const Address address(entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return 0;
}

}  // namespace

IpAddress ip_of(const sockaddr* address) {
  IpAddress ip = kAnyIpv4;
  if (address->sa_family == AF_INET) {
    std::memcpy(&ip[kIpv4Offset], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, sizeof(in_addr));
  } else {
    std::memcpy(ip.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, sizeof(in6_addr));
  }
  return ip;
}

Address::Address(const IpAddress& ip, uint16_t port) {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&four.sin_addr, &ip[kIpv4Offset], sizeof(in_addr));
  std::memcpy(&six.sin6_addr, ip.data(), sizeof(in6_addr));
  *this = IN6_IS_ADDR_V4MAPPED(&six.sin6_addr) ? Address(reinterpret_cast<sockaddr*>(&four), sizeof four)
                                               : Address(reinterpret_cast<sockaddr*>(&six), sizeof six);
}

uint16_t Address::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return family() == AF_UNIX ? 0 : ntohs(reinterpret_cast<const sockaddr_in*>(get())->sin_port);
}

Address::Address(const sockaddr* address, socklen_t length) : length_(length) {
  std::memcpy(&storage_, address, length);
}

Address Address::local(std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return {reinterpret_cast<const sockaddr*>(&address), socklen_t(kAbstractNameOffset + length)};
}

Address Address::any(uint16_t port) {
  const Descriptor probe([] { return socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  return {probe ? IpAddress{} : kAnyIpv4, port};
}

std::optional<Address> Address::parse(const std::string& host, uint16_t port) {
  std::vector<Address> addresses;
  return look_up(host, port, AI_NUMERICHOST, addresses) == 0 ? std::optional(addresses.front()) : std::nullopt;
}

std::vector<Address> Address::resolve(const std::string& host, uint16_t port) {
  std::vector<Address> addresses;
  if (const int error = look_up(host, port, 0, addresses); error != 0)
    fail(UNISONO_INVALID_SETTING, "cannot find the host {}: {}", quote(host), gai_strerror(error));
  return addresses;
}

bool Address::operator==(const Address& other) const {
  return length_ == other.length_ && std::memcmp(get(), other.get(), length_) == 0;
}

bool Address::stays_on_host() const {
  if (family() == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(get())->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return family() != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr);
}

std::string Address::to_string() const {
  if (family() == AF_UNIX) {
    return '@' + std::string(reinterpret_cast<const char*>(get()) + kAbstractNameOffset, length_ - kAbstractNameOffset);
  }
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), length_, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format(fmt::runtime(family() == AF_INET6 ? "[{}]:{}" : "{}:{}"), host.data(), port.data());
}

}  // namespace unisono::impl
