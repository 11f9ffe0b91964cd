#pragma once

#include "os/interfaces.h"

namespace unisono::impl {

// How to reach a listener from another host. A host's addresses resemble each other, so each is stored as a mask of the
// bytes in which it differs from the one before, and those bytes. Some sixty fit.
struct Contact {
  static constexpr size_t kRoom = 252;

  Contact() = default;
  // Leaves out the addresses that do not fit into `room` bytes.
  Contact(const std::vector<Interface>& interfaces, uint16_t listener_port, size_t room = kRoom);

  // The most promising first.
  [[nodiscard]] std::vector<Address> addresses(const std::vector<Interface>& ours) const;

  uint16_t port = 0;
  uint8_t count = 0;
  uint8_t is_cut = 0;
  std::array<uint8_t, kRoom> differences{};
};

// Where to listen so that others can reach `interfaces`, which it cuts to those that it serves: the first address of
// each if the user `named` them, and loopback if there are none.
std::vector<Address> listening_addresses(std::vector<Interface>& interfaces, bool named);

}  // namespace unisono::impl
