#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace unisono::impl {

// IPv6, or IPv4 in its mapped form.
using IpAddress = std::array<uint8_t, 16>;
inline constexpr IpAddress kAnyIpv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0};
inline constexpr IpAddress kLoopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};

IpAddress ip_of(const sockaddr* address);

// An IPv4 or IPv6 endpoint, or a name in the abstract namespace of local sockets, which leaves no file behind.
class Address {
 public:
  Address() = default;
  Address(const sockaddr* address, socklen_t length);
  Address(const IpAddress& ip, uint16_t port);
  static Address local(std::string_view name);
  // Where a listener hears every address that this host has or will get.
  static Address any(uint16_t port);
  // Nothing if `host` is a name.
  static std::optional<Address> parse(const std::string& host, uint16_t port);
  // It may wait long for a name server.
  static std::vector<Address> resolve(const std::string& host, uint16_t port);

  bool operator==(const Address& other) const;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t length() const { return length_; }
  [[nodiscard]] int family() const { return storage_.ss_family; }

  [[nodiscard]] uint16_t port() const;

  // A local socket, or loopback.
  [[nodiscard]] bool stays_on_host() const;
  [[nodiscard]] std::string to_string() const;

 private:
  sockaddr_storage storage_{};
  socklen_t length_ = 0;
};

}  // namespace unisono::impl
