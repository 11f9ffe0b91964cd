#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace unisono::impl {

// An IPv4 or IPv6 endpoint, or a name in the abstract namespace of local sockets, which leaves no file behind.
class Address {
 public:
  Address() = default;
  Address(const sockaddr* address, socklen_t length);
  static Address local(std::string_view name);
  static std::vector<Address> resolve(const std::string& host, uint16_t port);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t length() const { return length_; }
  [[nodiscard]] int family() const { return storage_.ss_family; }

  // A local socket, or loopback.
  [[nodiscard]] bool stays_on_host() const;
  [[nodiscard]] std::string to_string() const;

 private:
  sockaddr_storage storage_{};
  socklen_t length_ = 0;
};

}  // namespace unisono::impl
