#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "os/interfaces.h"

namespace unisono::impl {

// Datagrams to all members of a group. They may be lost, repeated or reordered, and others' may arrive too. Nothing
// waits.
class Datagrams {
 public:
  struct Outgoing {
    std::string_view header;
    std::string_view payload;
  };

  virtual ~Datagrams() = default;

  // The most bytes in one, and how many bytes can wait for receive() without being dropped.
  [[nodiscard]] virtual size_t longest() const = 0;
  [[nodiscard]] virtual size_t backlog() const = 0;

  // All but the last have the same length. Returns how many it took.
  virtual size_t send(std::span<const Outgoing> datagrams) = 0;
  // Hands over some that have arrived. Returns whether more may be waiting.
  virtual bool receive(const std::function<void(std::string_view datagram)>& take) = 0;
};

struct UdpGroup {
  Interface interface;
  uint64_t name;  // Chooses the address.
  int time_to_live;
  bool has_local_members;
};

std::unique_ptr<Datagrams> join_udp_group(const UdpGroup& group);

}  // namespace unisono::impl
