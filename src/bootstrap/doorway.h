#pragma once

#include "transport/contact.h"
#include "transport/handshake.h"

namespace unisono::impl {

// Where a listener of set-up is found: on the network, or at a local socket.
struct Doorway {
  static Doorway local();
  // Calls `listen` with an address that serves the interfaces with these `names`, or all. It returns the port.
  static Doorway on_network(const std::vector<std::string>& names,
                            const std::function<uint16_t(const Address&)>& listen, size_t room = Contact::kRoom);

  [[nodiscard]] bool is_local() const { return contact.port == 0; }
  // None if it is local to another host.
  [[nodiscard]] std::vector<Address> addresses() const;

  uint64_t network;  // Of its maker.
  uint64_t name;
  Contact contact;
};

}  // namespace unisono::impl
